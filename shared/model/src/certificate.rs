//! When a client certificate ends.

use jiff::Timestamp;

/// The end of the first certificate in `pem`.
pub fn not_after(pem: &[u8]) -> Result<Timestamp, &'static str> {
    const MALFORMED: &str = "the client certificate is not a PEM certificate";
    let (_, pem) = x509_parser::pem::parse_x509_pem(pem).map_err(|_| MALFORMED)?;
    let certificate = pem.parse_x509().map_err(|_| MALFORMED)?;
    // "Never" is written as the last second of the year 9999, just beyond what a Timestamp holds.
    Ok(Timestamp::from_second(certificate.validity().not_after.timestamp())
        .unwrap_or(Timestamp::MAX))
}
