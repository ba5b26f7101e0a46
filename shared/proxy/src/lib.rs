//! Connects through HTTP and SOCKS5 proxies, which it chooses as kubectl and talosctl do.
//!
//! Start at [`Proxy::choose`]. A [`Proxy`] is a connector for hyper and tonic.

mod choice;
mod tunnel;

use std::fmt;

use http::Uri;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

pub use self::choice::InvalidProxy;
pub use self::tunnel::TunnelError;

/// A proxy, and the credentials for it. The password is never shown.
#[derive(Clone)]
pub struct Proxy {
    protocol: Protocol,
    /// The URL with its port, and without credentials.
    address: Uri,
    user_and_password: Option<(String, String)>,
    /// CA certificates, in DER, to trust for an https proxy in addition to the system's.
    extra_roots: Vec<Vec<u8>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Http,
    Https,
    Socks5,
}

impl Proxy {
    /// Reads `[SCHEME://][USER[:PASSWORD]@]HOST[:PORT]`.
    pub fn parse(url: &str) -> Option<Self> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
        let (protocol, default_port) = match scheme.to_lowercase().as_str() {
            "http" => (Protocol::Http, 80),
            "https" => (Protocol::Https, 443),
            // With both schemes, the proxy resolves the server's name.
            "socks5" | "socks5h" => (Protocol::Socks5, 1080),
            _ => return None,
        };
        // Up to the last `@`, so that no part of a password is taken for the host and shown.
        let (userinfo, rest) = rest.rsplit_once('@').map_or((None, rest), |(a, b)| (Some(a), b));
        let location: Uri = format!("http://{rest}").parse().ok()?;
        let host = location.host().filter(|host| !host.is_empty())?;
        let port = match location.authority()?.as_str().strip_prefix(host)? {
            "" | ":" => default_port,
            _ => location.port_u16()?,
        };
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let userinfo = userinfo.map(|both| both.split_once(':').unwrap_or((both, "")));
        Some(Self {
            protocol,
            address: format!("{}://{host}:{port}", scheme.to_lowercase()).parse().ok()?,
            user_and_password: userinfo.map(|(user, password)| (decode(user), decode(password))),
            extra_roots: Vec::new(),
        })
    }

    /// A URL that [`Proxy::parse`] reads back. Never show it.
    pub fn url_with_password(&self) -> Uri {
        let Some((user, password)) = &self.user_and_password else { return self.address.clone() };
        let [user, password] =
            [user, password].map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
        let url = self.address.to_string().replacen("://", &format!("://{user}:{password}@"), 1);
        // This fails only for a URL of 64 KiB. The proxy will then ask for credentials.
        url.parse().unwrap_or_else(|_| self.address.clone())
    }

    /// Also trusts these CA certificates, in DER, for an https proxy.
    #[must_use]
    pub fn trusting(self, extra_roots: Vec<Vec<u8>>) -> Self {
        Self { extra_roots, ..self }
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.address.to_string().trim_end_matches('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_shown_with_its_port_and_without_its_password() {
        for (url, shown) in [
            ("proxy.example.com:3128", "http://proxy.example.com:3128"),
            (" HTTP://proxy/\n", "http://proxy:80"),
            ("https://me:secret@proxy", "https://proxy:443"),
            ("socks5://[2001:db8::1]", "socks5://[2001:db8::1]:1080"),
            ("socks5h://me:1/secret@x@192.0.2.1:9", "socks5h://192.0.2.1:9"),
        ] {
            assert_eq!(Proxy::parse(url).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn credentials_are_percent_decoded_and_survive_being_written() {
        let credentials = |url| {
            let written = Proxy::parse(url).unwrap().url_with_password().to_string();
            Proxy::parse(&written).unwrap().user_and_password
        };
        assert_eq!(credentials("a%5Cb:p%40:x@proxy"), Some((r"a\b".into(), "p@:x".into())));
        assert_eq!(credentials("me@proxy"), Some(("me".into(), String::new())));
        assert_eq!(credentials("proxy"), None);
    }

    #[test]
    fn anything_else_is_no_proxy() {
        for url in ["ftp://a", "socks4://a", "http://", "a b", "a:70000", "me:secret", "[::1", "a@"]
        {
            assert!(Proxy::parse(url).is_none(), "{url}");
        }
    }
}
