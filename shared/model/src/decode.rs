//! Decodes text files in the encodings that editors and shells save.

/// The text in `bytes`: UTF-8, or UTF-16 with a byte-order mark, which is what `>` writes in
/// Windows PowerShell. The mark is dropped.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let valid = text.chars().take_while(|c| *c != char::REPLACEMENT_CHARACTER);
        let line = 1 + valid.filter(|c| *c == '\n').count();
        return Err(format!("line {line} is not {}", encoding.name()));
    }
    Ok(text.into_owned())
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
            assert_eq!(decode(bytes).unwrap(), "aé");
        }
        assert_eq!(decode(b"a\n\xE9").unwrap_err(), "line 2 is not UTF-8");
        assert_eq!(decode(b"\xFF\xFEa\0b").unwrap_err(), "line 1 is not UTF-16LE");
    }
}
