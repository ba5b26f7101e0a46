//! The cluster's certificate authority, and the talosconfig files that it issues.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, PKCS_ED25519,
};
use serde_json::json;
use tonic::transport::{Certificate, Identity, ServerTlsConfig};

use crate::yaml;

const DAY: Duration = Duration::from_hours(24);
const YEAR: Duration = Duration::from_hours(24 * 365);

/// What goes into a talosconfig. The default is a working `os:reader`.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    /// The endpoints, spelled as they should appear. `None` means the simulator's first.
    pub endpoints: Option<Vec<String>>,
    /// When the client certificate expires. `None` means in a year.
    pub not_after: Option<SystemTime>,
    /// When it starts. `None` means a day ago.
    pub not_before: Option<SystemTime>,
    /// The context's `cluster` key.
    pub cluster: Option<String>,
    /// The client's role. `None` means `os:reader`.
    pub role: Option<String>,
}

pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Result<Self> {
        let mut params = params(&[], (DnType::OrganizationName, "talos"), from_now(10 * YEAR))?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate_for(&PKCS_ED25519)?)?))
    }

    pub fn certificate(&self) -> String {
        self.0.pem()
    }

    /// A fresh server certificate, and the demand for a client's.
    pub fn server_tls(&self, names: &[&str]) -> Result<ServerTlsConfig> {
        let params = params(names, (DnType::CommonName, "endpoint"), from_now(DAY))?;
        let (certificate, key) = self.issue(params, ExtendedKeyUsagePurpose::ServerAuth)?;
        Ok(ServerTlsConfig::new()
            .identity(Identity::from_pem(certificate, key.serialize_pem()))
            .client_ca_root(Certificate::from_pem(self.0.pem())))
    }

    pub fn talosconfig(
        &self,
        credentials: Credentials,
        default_endpoint: String,
    ) -> Result<String> {
        let role = credentials.role.as_deref().unwrap_or("os:reader");
        let not_after = credentials.not_after.unwrap_or_else(|| from_now(YEAR));
        let mut params = params(&[], (DnType::OrganizationName, role), not_after)?;
        params.not_before = credentials.not_before.map_or(params.not_before, Into::into);
        let (certificate, key) = self.issue(params, ExtendedKeyUsagePurpose::ClientAuth)?;
        let mut context = json!({
            "endpoints": credentials.endpoints.unwrap_or_else(|| vec![default_endpoint]),
            "ca": BASE64_STANDARD.encode(self.0.pem()),
            "crt": BASE64_STANDARD.encode(certificate),
            "key": BASE64_STANDARD.encode(talos_key_pem(&key)?),
        });
        if let Some(cluster) = credentials.cluster {
            context["cluster"] = cluster.into();
        }
        Ok(yaml::render(&json!({"context": "simulator", "contexts": {"simulator": context}})))
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        usage: ExtendedKeyUsagePurpose,
    ) -> Result<(String, KeyPair)> {
        params.extended_key_usages.push(usage);
        let key = KeyPair::generate_for(&PKCS_ED25519)?;
        Ok((params.signed_by(&key, &self.0)?.pem(), key))
    }
}

fn from_now(lifetime: Duration) -> SystemTime {
    SystemTime::now() + lifetime
}

fn params(
    names: &[&str],
    (attribute, value): (DnType, &str),
    not_after: SystemTime,
) -> Result<CertificateParams> {
    let mut params =
        CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>())?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(attribute, value);
    params.key_usages.push(KeyUsagePurpose::DigitalSignature);
    params.not_before = (not_after.min(SystemTime::now()) - DAY).into();
    params.not_after = not_after.into();
    Ok(params)
}

/// The key as Talos writes it: PKCS#8 version 1, under a label that few libraries know.
fn talos_key_pem(key: &KeyPair) -> Result<String> {
    // From RFC 8410. ring writes version 2, whose header is as long and whose seed comes next too.
    const V1_HEADER: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
    let seed = key.serialized_der().get(V1_HEADER.len()..V1_HEADER.len() + 32);
    let der = [V1_HEADER, seed.context("the Ed25519 key is too short")?].concat();
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    Ok(pem::encode_config(&pem::Pem::new("ED25519 PRIVATE KEY", der), unix))
}
