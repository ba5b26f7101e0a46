//! The ways in which talosctl lets an endpoint be written.

use std::fmt;
use std::net::Ipv6Addr;

const API_PORT: u16 = 50000;
const HTTPS_PORT: u16 = 443;

/// Where a Talos API listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// IPv6 is without brackets.
    pub(crate) host: String,
    port: u16,
    /// The name that the server's certificate must have, if that is not `host`.
    server_name: Option<String>,
}

impl Endpoint {
    /// Reads `host`, `host:port`, a bare IPv6 address, `[v6]:port`, or any of them after
    /// `https://`. A `#NAME` at the end is the name to expect in the server's certificate.
    pub fn parse(text: &str) -> Option<Self> {
        let (text, server_name) = match text.trim().split_once('#') {
            Some((text, name)) => (text, Some(is_name(name).then(|| name.to_owned())?)),
            None => (text, None),
        };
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
        let is_valid = is_name(host) || host.parse::<Ipv6Addr>().is_ok();
        is_valid.then(|| Self { host: host.to_owned(), port, server_name })
    }

    pub(crate) fn server_name(&self) -> &str {
        self.server_name.as_deref().unwrap_or(&self.host)
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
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
    fn the_certificate_may_have_another_name_than_the_host() {
        let endpoint = Endpoint::parse("[::1]:6000#talos.default").unwrap();
        assert_eq!(
            (&*endpoint.to_string(), endpoint.server_name()),
            ("[::1]:6000", "talos.default")
        );
    }

    #[test]
    fn anything_else_is_no_endpoint() {
        for text in [
            "", ":1", "a:", "a:0", "a:70000", "a b", "a/b", "http://a", "[a", "a:b:c", "u@a", "a#",
            "#a", "a#b#c",
        ] {
            assert_eq!(Endpoint::parse(text), None, "{text}");
        }
    }
}
