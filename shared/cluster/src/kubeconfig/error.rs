//! Why credentials cannot be used.
//!
//! kube's errors can quote a key or a token, so those are replaced and not kept as sources. So are
//! rustls's misleading ones for certificates that kubectl accepts.

use std::error::Error;
use std::io;

use kube::client::{AuthError, RustlsTlsError};
use kube::config::AuthInfo;
use reconciler_model::{causes, find_cause};
use rustls::{AlertDescription, CertificateError};
use tower::BoxError;
use x509_parser::oid_registry::OID_NIST_EC_P521;
use x509_parser::prelude::{X509Certificate, X509Version, parse_x509_certificate, parse_x509_pem};

use super::exec::PluginError;
use super::{Expiry, client_certificate};

const SUPPORTED_KEYS: &str = "use P-256, P-384, Ed25519, or RSA with 2048 to 4096 bits";

#[derive(Debug, thiserror::Error)]
pub enum KubeconfigError {
    #[error("it is UTF-16, but ends in the middle of a character")]
    TruncatedUtf16,
    #[error("it is not a kubeconfig: the YAML is wrong at line {line}")]
    Syntax { line: u64 },
    #[error("it has no current-context")]
    NoCurrentContext,
    #[error("it has no context {name}, only {}", known.join(", "))]
    UnknownContext { name: String, known: Vec<String> },
    #[error("its server must start with https://, as in https://10.0.1.10:6443")]
    NoScheme,
    #[error("{0} has no valid port")]
    NoPort(&'static str),
    #[error("its `proxy-url`, or else `HTTPS_PROXY`, is not a URL")]
    ProxyUrl(#[source] http::uri::InvalidUri),
    #[error(transparent)]
    Proxy(#[from] reconciler_proxy::InvalidProxy),
    #[error("its credentials expired at {}", .0.time)]
    Expired(Expiry),
    #[error("its token has a line break or another control character")]
    TokenHasControl,
    #[error("tokenFile {path}")]
    TokenFile { path: String, source: io::Error },
    #[error("the credential plugin {0} (run it by hand to see its output)")]
    Plugin(#[from] PluginError),
    #[error("client-certificate-data is not base64")]
    NotBase64,
    #[error("{path}")]
    CertificateFile { path: String, source: io::Error },
    #[error("its client certificate or key is not valid PEM")]
    NotPem,
    #[error("its client key is P-521, which is not supported ({SUPPORTED_KEYS})")]
    P521Key,
    #[error(
        "its client certificate is X.509 version 1, which is not supported (sign the request \
         again with an extension, such as extendedKeyUsage=clientAuth)"
    )]
    Version1Certificate,
    #[error("its client key does not belong to its client certificate")]
    WrongKey,
    #[error("its client certificate cannot be used: {0}")]
    UnusableCertificate(CertificateError),
    #[error("its client key is damaged, or of an unsupported kind ({SUPPORTED_KEYS})")]
    UnusableKey,
    #[error(transparent)]
    Other(BoxError),
}

impl KubeconfigError {
    pub(super) fn other(error: impl Into<BoxError>) -> Self {
        Self::Other(error.into())
    }
}

impl From<kube::config::KubeconfigError> for KubeconfigError {
    fn from(error: kube::config::KubeconfigError) -> Self {
        use kube::config::KubeconfigError::{CurrentContextNotSet, Parse, ParseProxyUrl};
        match error {
            Parse(error) => Self::Syntax { line: error.location().map_or(1, |place| place.line()) },
            CurrentContextNotSet => Self::NoCurrentContext,
            ParseProxyUrl(error) => Self::ProxyUrl(error),
            error => Self::other(error),
        }
    }
}

/// kube runs the command of an `auth-provider`, and its errors quote what that printed.
impl From<AuthError> for KubeconfigError {
    fn from(error: AuthError) -> Self {
        match error {
            AuthError::AuthExecRun { out, .. } => PluginError::Failed(out.status).into(),
            AuthError::ParseTokenKey(_) => PluginError::NoToken.into(),
            AuthError::MalformedTokenExpirationDate(_) => PluginError::InvalidExpiry.into(),
            error => Self::other(error),
        }
    }
}

/// Why kube could not build a client for `user`.
pub(super) fn of_client(error: kube::Error, user: &AuthInfo) -> KubeconfigError {
    match error {
        kube::Error::Auth(error) => error.into(),
        // This error quotes the bad line, which is the whole key if its line breaks were lost.
        kube::Error::RustlsTls(RustlsTlsError::InvalidIdentityPem(_)) => KubeconfigError::NotPem,
        kube::Error::RustlsTls(RustlsTlsError::InvalidPrivateKey(error)) => {
            of_key_pair(error, user)
        }
        error => KubeconfigError::other(error),
    }
}

fn of_key_pair(error: rustls::Error, user: &AuthInfo) -> KubeconfigError {
    let pem = client_certificate(user).ok().flatten();
    let pem = pem.and_then(|pem| Some(parse_x509_pem(&pem).ok()?.1));
    match (pem.as_ref().and_then(|pem| pem.parse_x509().ok()), error) {
        (Some(certificate), _) if is_p521(&certificate) => KubeconfigError::P521Key,
        (Some(certificate), _) if certificate.version() == X509Version::V1 => {
            KubeconfigError::Version1Certificate
        }
        (_, rustls::Error::InconsistentKeys(_)) => KubeconfigError::WrongKey,
        (_, rustls::Error::InvalidCertificate(error)) => {
            KubeconfigError::UnusableCertificate(error)
        }
        _ => KubeconfigError::UnusableKey,
    }
}

/// Why a request failed. `authorities` are the kubeconfig's CA certificates, in DER.
pub(super) fn of_request(error: BoxError, authorities: &[Vec<u8>]) -> BoxError {
    match error.downcast::<AuthError>() {
        Ok(error) => KubeconfigError::from(*error).into(),
        Err(error) => match explain_handshake(&*error, authorities) {
            Some(explanation) => format!("{} ({explanation})", causes(&*error)).into(),
            None => error,
        },
    }
}

fn explain_handshake(error: &(dyn Error + 'static), authorities: &[Vec<u8>]) -> Option<String> {
    let authorities =
        authorities.iter().filter_map(|der| Some(parse_x509_certificate(der).ok()?.1));
    let authorities = Vec::from_iter(authorities);
    let is_leaf = |ca: &X509Certificate<'_>| !ca.is_ca() && ca.issuer() != ca.subject();
    match find_cause(error)? {
        rustls::Error::AlertReceived(AlertDescription::HandshakeFailure) => {
            Some(format!("the server's key may be P-521, which is not supported: {SUPPORTED_KEYS}"))
        }
        rustls::Error::InvalidCertificate(CertificateError::Other(other))
            if matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) =>
        {
            let cause = "the server presents a CA certificate as its own, which is not supported: \
                         give it one with CA:FALSE";
            Some(cause.into())
        }
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)
            if authorities.iter().any(is_leaf) =>
        {
            let cause = "the kubeconfig pins a server certificate, which is not supported: give \
                         the CA that signed it as the certificate-authority";
            Some(cause.into())
        }
        rustls::Error::InvalidCertificate(_) if authorities.iter().any(is_p521) => {
            Some(format!("the CA's key is P-521, which is not supported: {SUPPORTED_KEYS}"))
        }
        _ => None,
    }
}

fn is_p521(certificate: &X509Certificate<'_>) -> bool {
    let parameters = certificate.public_key().algorithm.parameters.as_ref();
    parameters.and_then(|curve| curve.as_oid().ok()) == Some(OID_NIST_EC_P521)
}
