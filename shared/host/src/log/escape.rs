//! Escapes untrusted text, so that it cannot control a terminal or forge a log line.
//!
//! A certificate request's name, a machine's facts and a server's message can hold any character.
//! Each line is escaped where it leaves the process, so no message has to remember to do so.

/// Escapes the control characters in `line`, including line breaks.
///
/// It uses JSON's escapes, so a line of JSON keeps its meaning.
pub fn escape(line: &str) -> String {
    let mut escaped = String::with_capacity(line.len());
    for character in line.chars() {
        match character {
            '\n' => escaped.push_str("\\n"),
            _ if is_control(character) => escaped += &format!("\\u{:04x}", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    escaped
}

/// Also true of Unicode's line separators, and of the marks that reorder the text around them.
fn is_control(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_spelled_out_and_other_text_is_kept() {
        assert_eq!(escape("a\x1b[2J\r\n\u{9b}\u{202e}"), r"a\u001b[2J\u000d\n\u009b\u202e");
        assert_eq!(escape(r#"Zürich "1" \d 東京"#), r#"Zürich "1" \d 東京"#);
    }

    #[test]
    fn json_keeps_its_meaning() {
        let every_character: String = ('\0'..=char::MAX).collect();
        let line = escape(&serde_json::to_string(&every_character).unwrap());
        assert!(!line.contains(is_control));
        assert!(serde_json::from_str::<String>(&line).unwrap() == every_character);
    }
}
