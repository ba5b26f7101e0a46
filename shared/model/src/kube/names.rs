//! Kubernetes's rules for names, checked here so that a bad one never reaches an API.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_VALUE: usize = 63;

/// A valid Node name, and so safe in a URL path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct NodeName(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "{} is not a valid Node name: use up to 253 lower-case letters, digits, '-' and '.'",
    quoted(.0)
)]
pub struct InvalidName(String);

impl NodeName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for NodeName {
    type Error = InvalidName;

    fn try_from(name: String) -> Result<Self, InvalidName> {
        if is_subdomain(&name) { Ok(Self(name)) } else { Err(InvalidName(name)) }
    }
}

impl FromStr for NodeName {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, InvalidName> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Formats untrusted text for a message: quoted, on one line, and truncated.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(120) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The first `max` of `names`, and how many more there are.
pub fn abridged(names: &[String], max: usize) -> String {
    match names.split_at_checked(max) {
        Some((shown, more @ [_, ..])) => format!("{} and {} more", shown.join(", "), more.len()),
        _ => names.join(", "),
    }
}

/// Whether `name` is a DNS subdomain, as most object names must be.
pub fn is_subdomain(name: &str) -> bool {
    let edge = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    name.len() <= 253 && name.split('.').all(|part| is_word(part, edge, b"-"))
}

/// Checks the key of a label, an annotation or a taint.
pub fn check_key(key: &str) -> Result<(), &'static str> {
    let name = match key.split_once('/') {
        Some((prefix, name)) if is_subdomain(prefix) => name,
        Some(_) => return Err("the part before '/' must be a lower-case DNS name"),
        None => key,
    };
    if name.is_empty() { Err("the name is empty") } else { check_value(name) }
}

/// Checks the value of a label or a taint.
pub fn check_value(value: &str) -> Result<(), &'static str> {
    if value.len() > MAX_VALUE {
        Err("it may have 63 characters at most")
    } else if value.is_empty() || is_word(value, |byte| byte.is_ascii_alphanumeric(), b"-_.") {
        Ok(())
    } else {
        Err(
            "it may hold only letters, digits, '-', '_' and '.', and must start and end with a letter or digit",
        )
    }
}

/// The nearest valid label value. Each run of invalid characters becomes one `-`, and the result is
/// trimmed and shortened.
pub fn sanitize_value(text: &str) -> String {
    let is_invalid = |c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c);
    let is_punctuation = |c: char| !c.is_ascii_alphanumeric();
    let runs: Vec<_> = text.split(is_invalid).filter(|run| !run.is_empty()).collect();
    let joined = runs.join("-");
    let trimmed = joined.trim_start_matches(is_punctuation);
    trimmed.get(..MAX_VALUE).unwrap_or(trimmed).trim_end_matches(is_punctuation).to_owned()
}

/// Whether `text` starts and ends with `edge` bytes, and has only those and `inner` ones between.
fn is_word(text: &str, edge: impl Fn(u8) -> bool, inner: &[u8]) -> bool {
    let ends = [text.bytes().next(), text.bytes().next_back()];
    ends.into_iter().all(|end| end.is_some_and(&edge))
        && text.bytes().all(|byte| edge(byte) || inner.contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_name_cannot_leave_its_url_path() {
        let long = "a".repeat(254);
        for name in ["", "..", "a/b", "a?b", "a%2fb", "A", "a_b", "-a", "a.", "a b", "é", &long] {
            assert!(name.parse::<NodeName>().is_err(), "{name}");
        }
        for name in ["a", "1", "ip-10-0-0-1.eu-west-1.compute.internal", &long[1..]] {
            assert_eq!(name.parse::<NodeName>().unwrap().as_str(), name);
        }
    }

    #[test]
    fn keys_and_values_follow_the_api_servers_rules() {
        for key in ["a", "A_b.c", "example.com/Rack-1"] {
            assert_eq!(check_key(key), Ok(()));
        }
        for key in ["", "/a", "a/", "a/b/c", "Example.com/a", "a b", "a-"] {
            assert!(check_key(key).is_err(), "{key}");
        }
        assert_eq!(check_value(""), Ok(()));
        assert!(check_value(&"a".repeat(64)).is_err());
    }
}
