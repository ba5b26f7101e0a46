//! Throw-away certificate authorities.

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyUsagePurpose,
};

/// A certificate and its private key, both PEM.
#[derive(Clone)]
pub struct KeyPair {
    /// The certificate.
    pub certificate: String,
    /// The private key.
    pub key: String,
}

/// A P-256 key, as Talos makes for Kubernetes and a kubelet for itself.
pub(crate) fn new_key() -> Result<rcgen::KeyPair> {
    Ok(rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

/// A self-signed certificate authority.
pub struct Authority(CertifiedIssuer<'static, rcgen::KeyPair>);

impl Authority {
    /// Makes an authority with a fresh key.
    pub fn new() -> Result<Self> {
        let mut params = subject(&crate::unique("test-bed-ca"), None);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        Ok(Self(CertifiedIssuer::self_signed(params, new_key()?)?))
    }

    /// The authority's own certificate.
    pub fn certificate(&self) -> String {
        self.0.pem()
    }

    /// The authority's private key.
    pub fn key(&self) -> String {
        self.0.key().serialize_pem()
    }

    /// A serving certificate for `127.0.0.1`, `localhost` and the `kubernetes` Service.
    pub fn server(&self) -> Result<KeyPair> {
        self.server_for(&["127.0.0.1", "localhost", "10.96.0.1"])
    }

    pub fn server_for(&self, names: &[&str]) -> Result<KeyPair> {
        let names = Vec::from_iter(names.iter().copied().map(str::to_owned));
        let mut params = CertificateParams::new(names)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        self.issue(&params)
    }

    /// A client certificate that Kubernetes reads as `user` in `group`.
    pub fn client(&self, user: &str, group: Option<&str>) -> Result<KeyPair> {
        self.issue(&client(user, group))
    }

    /// A client certificate that ran out on 1 January 2020.
    pub fn expired_client(&self, user: &str) -> Result<KeyPair> {
        let mut params = client(user, None);
        params.not_after = rcgen::date_time_ymd(2020, 1, 1);
        self.issue(&params)
    }

    /// The same, which is not valid before 2100.
    pub fn future_client(&self, user: &str) -> Result<KeyPair> {
        let mut params = client(user, None);
        params.not_before = rcgen::date_time_ymd(2100, 1, 1);
        self.issue(&params)
    }

    fn issue(&self, params: &CertificateParams) -> Result<KeyPair> {
        let key = new_key()?;
        Ok(KeyPair {
            certificate: params.signed_by(&key, &self.0)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

fn client(user: &str, group: Option<&str>) -> CertificateParams {
    let mut params = subject(user, group);
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params
}

fn subject(name: &str, organisation: Option<&str>) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    if let Some(organisation) = organisation {
        params.distinguished_name.push(DnType::OrganizationName, organisation);
    }
    params
}
