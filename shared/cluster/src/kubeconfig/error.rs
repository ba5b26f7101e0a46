//! Explains TLS errors for certificates that kubectl accepts and rustls does not. rustls's own
//! messages for these are misleading.

use std::error::Error;
use std::{io, iter};

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::AuthInfo;
use rustls::{AlertDescription, CertificateError};
use x509_parser::oid_registry::OID_NIST_EC_P521;
use x509_parser::prelude::{X509Certificate, X509Version, parse_x509_certificate, parse_x509_pem};

const SUPPORTED_KEYS: &str = "use P-256, P-384, Ed25519, or RSA with 2048 to 4096 bits";

/// Why rustls has refused the client certificate or key of `user`.
pub(crate) fn explain_key_pair(user: &AuthInfo, error: &rustls::Error) -> String {
    let pem = match (&user.client_certificate_data, &user.client_certificate) {
        (Some(data), _) => BASE64_STANDARD.decode(data).ok(),
        (None, path) => path.as_ref().and_then(|path| std::fs::read(path).ok()),
    };
    let pem = pem.and_then(|pem| Some(parse_x509_pem(&pem).ok()?.1));
    match (pem.as_ref().and_then(|pem| pem.parse_x509().ok()), error) {
        (Some(certificate), _) if is_p521(&certificate) => {
            format!("its client key is P-521, which is not supported ({SUPPORTED_KEYS})")
        }
        (Some(certificate), _) if certificate.version() == X509Version::V1 => {
            "its client certificate is X.509 version 1, which is not supported (sign the request \
             again with an extension, such as extendedKeyUsage=clientAuth)"
                .into()
        }
        (_, rustls::Error::InconsistentKeys(_)) => {
            "its client key does not belong to its client certificate".into()
        }
        (_, rustls::Error::InvalidCertificate(error)) => {
            format!("its client certificate cannot be used: {error}")
        }
        _ => format!("its client key is damaged, or of an unsupported kind ({SUPPORTED_KEYS})"),
    }
}

/// The likely cause of a failed handshake, if we know one. `authorities` are the kubeconfig's CA
/// certificates, in DER.
pub(crate) fn explain_handshake(
    error: &(dyn Error + 'static),
    authorities: &[Vec<u8>],
) -> Option<String> {
    let error =
        iter::successors(Some(error), |error| inner(*error)).find_map(|it| it.downcast_ref());
    let authorities =
        authorities.iter().filter_map(|der| Some(parse_x509_certificate(der).ok()?.1));
    let authorities = Vec::from_iter(authorities);
    let is_leaf = |it: &X509Certificate<'_>| !it.is_ca() && it.issuer() != it.subject();
    match error? {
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

/// Like `source`, but it does not skip the error that an `io::Error` wraps.
fn inner<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref::<io::Error>() {
        Some(error) => Some(error.get_ref()?),
        None => error.source(),
    }
}

fn is_p521(certificate: &X509Certificate<'_>) -> bool {
    let parameters = certificate.public_key().algorithm.parameters.as_ref();
    parameters.and_then(|it| it.as_oid().ok()) == Some(OID_NIST_EC_P521)
}
