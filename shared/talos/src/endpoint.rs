//! The ways in which talosctl lets an endpoint be written.

use std::fmt;
use std::net::Ipv6Addr;

const API_PORT: u16 = 50000;
const HTTPS_PORT: u16 = 443;

/// Where a Talos API listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The name that the server's certificate must have. IPv6 is without brackets.
    pub(crate) host: String,
    port: u16,
}

impl Endpoint {
    /// Reads `host`, `host:port`, a bare IPv6 address, `[v6]:port`, or any of them after `https://`.
    pub fn parse(text: &str) -> Option<Self> {
        let (authority, default_port) = match text.trim().split_once("://") {
            None => (text.trim(), API_PORT),
            Some(("https", rest)) => (rest.split('/').next()?, HTTPS_PORT),
            Some(_) => return None,
        };
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                (host, port.parse().ok().filter(|port| *port != 0)?)
            }
            _ => (authority, default_port),
        };
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let is_name = host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b));
        let is_valid = (is_name && !host.is_empty()) || host.parse::<Ipv6Addr>().is_ok();
        is_valid.then(|| Self { host: host.to_owned(), port })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gets_its_port() {
        for (text, meaning) in [
            ("talos.default", "talos.default:50000"),
            (" 192.0.2.1:6000 ", "192.0.2.1:6000"),
            ("2001:db8::1", "[2001:db8::1]:50000"),
            ("::1", "[::1]:50000"),
            ("[2001:db8::1]", "[2001:db8::1]:50000"),
            ("[2001:db8::1]:6000", "[2001:db8::1]:6000"),
            ("https://cp.example.com/", "cp.example.com:443"),
            ("https://[2001:db8::1]:6000", "[2001:db8::1]:6000"),
        ] {
            assert_eq!(Endpoint::parse(text).unwrap().to_string(), meaning);
        }
    }

    #[test]
    fn anything_else_is_no_endpoint() {
        for text in
            ["", ":1", "a:", "a:0", "a:70000", "a b", "a/b", "http://a", "[a", "a:b:c", "u@a"]
        {
            assert_eq!(Endpoint::parse(text), None, "{text}");
        }
    }
}
