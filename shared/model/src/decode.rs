//! Decodes what users' files hold.

use std::ops::Range;

use jiff::Timestamp;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line} is not {encoding}")]
pub struct EncodingError {
    line: usize,
    encoding: &'static str,
}

/// The text in `bytes`: UTF-8, or UTF-16 with a byte-order mark, which is what `>` writes in
/// Windows PowerShell. The mark is dropped.
pub fn text(bytes: &[u8]) -> Result<String, EncodingError> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let valid = text.chars().take_while(|character| *character != char::REPLACEMENT_CHARACTER);
        let line = 1 + valid.filter(|character| *character == '\n').count();
        return Err(EncodingError { line, encoding: encoding.name() });
    }
    Ok(text.into_owned())
}

/// The validity period of the first certificate in `pem`.
pub fn certificate_validity(pem: &[u8]) -> Result<Range<Timestamp>, &'static str> {
    const MALFORMED: &str = "the client certificate is not a PEM certificate";
    let (_, pem) = x509_parser::pem::parse_x509_pem(pem).map_err(|_| MALFORMED)?;
    let certificate = pem.parse_x509().map_err(|_| MALFORMED)?;
    // "Never" is written as the last second of the year 9999, just beyond what a Timestamp holds.
    let time = |second| Timestamp::from_second(second).unwrap_or(Timestamp::MAX);
    let validity = certificate.validity();
    Ok(time(validity.not_before.timestamp())..time(validity.not_after.timestamp()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_chooses_the_encoding() {
        for bytes in [
            &b"a\xC3\xA9"[..],
            b"\xEF\xBB\xBFa\xC3\xA9",
            b"\xFF\xFEa\0\xE9\0",
            b"\xFE\xFF\0a\0\xE9",
        ] {
            assert_eq!(text(bytes).unwrap(), "aé");
        }
        assert_eq!(text(b"a\n\xE9").unwrap_err().to_string(), "line 2 is not UTF-8");
        assert_eq!(text(b"\xFF\xFEa\0b").unwrap_err().to_string(), "line 1 is not UTF-16LE");
    }
}
