//! The rules for DNS names. They apply both to a Node's addresses and to its certificate.

/// A name as TLS clients compare it.
pub(crate) fn normalize(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

/// The host name in what a platform reports. On AWS, every further domain of the VPC's DHCP
/// options follows it after a space.
pub(crate) fn first_word(reported: &str) -> &str {
    reported.split_whitespace().next().unwrap_or_default()
}

/// Why no kubelet may have the normalized `name`, if there is a reason.
pub(crate) fn forbidden(name: &str) -> Option<&'static str> {
    let is_valid = |b: u8| b.is_ascii_alphanumeric() || b"-._".contains(&b);
    if name.contains('*') {
        Some("is a wildcard")
    } else if name.split('.').next() == Some("kubernetes") {
        Some("is the API server's")
    } else if name.is_empty() || !name.bytes().all(is_valid) {
        Some("is not a DNS name")
    } else {
        None
    }
}

/// Whether the normalized `name` resolves to the local machine everywhere.
pub(crate) fn is_localhost(name: &str) -> bool {
    name.split('.').next() == Some("localhost") || name.ends_with(".localhost")
}
