//! Chooses the proxy, if any, for a server.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

use crate::Proxy;

/// A proxy setting is not a valid proxy URL. The error omits the value, which may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{}` is not the URL of an http, https or socks5 proxy", self.setting)]
pub struct InvalidProxy {
    /// `proxy-url`, or the name of a variable.
    pub setting: &'static str,
}

impl Proxy {
    /// The proxy for `server`: the one in its file's `proxy-url`, or else the environment's.
    ///
    /// `NO_PROXY` applies only to the environment's. `proxy-url: direct` means none.
    pub fn choose(proxy_url: Option<&str>, server: &Uri) -> Result<Option<Self>, InvalidProxy> {
        choose(proxy_url, server, |name| std::env::var(name).ok())
    }
}

fn choose(
    proxy_url: Option<&str>,
    server: &Uri,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Proxy>, InvalidProxy> {
    let parse = |setting, url: &str| Proxy::parse(url).ok_or(InvalidProxy { setting });
    match proxy_url.unwrap_or_default() {
        "" => {}
        "direct" => return Ok(None),
        url => return parse("proxy-url", url).map(Some),
    }
    let first_set = |names: [&'static str; 2]| {
        names
            .into_iter()
            .find_map(|name| Some((name, variable(name).filter(|value| !value.is_empty())?)))
    };
    let (names, default_port) = match server.scheme_str() {
        Some("http") => (["HTTP_PROXY", "http_proxy"], 80),
        _ => (["HTTPS_PROXY", "https_proxy"], 443),
    };
    let (_, exemptions) = first_set(["NO_PROXY", "no_proxy"]).unwrap_or_default();
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    if exempts(&exemptions, host, server.port_u16().unwrap_or(default_port)) {
        return Ok(None);
    }
    first_set(names).map(|(name, url)| parse(name, &url)).transpose()
}

/// Whether the server at `host` and `port` is reached directly. IPv6 is without brackets.
///
/// Programs interpret `NO_PROXY` differently. We follow Go's rules, as kubectl and talosctl do. Our
/// HTTP libraries' matchers lack ports, `*.` and loopback, or reject malformed entries.
fn exempts(list: &str, host: &str, port: u16) -> bool {
    let host = host.to_lowercase();
    let ip = host.parse::<IpAddr>().ok().map(|ip| ip.to_canonical());
    let matches = |entry: &str| {
        if let Ok(range) = entry.parse::<IpNet>() {
            return ip.is_some_and(|ip| range.contains(&ip));
        }
        let (name, only_port) = split_port(entry);
        let is_host = match ip {
            Some(ip) => name.parse::<IpAddr>().is_ok_and(|listed| listed.to_canonical() == ip),
            None => is_in_domain(&host, name),
        };
        entry == "*" || (is_host && only_port.is_none_or(|only| only.parse() == Ok(port)))
    };
    host == "localhost"
        || ip.is_some_and(|ip| ip.is_loopback())
        || list.to_lowercase().split(',').map(str::trim).any(matches)
}

fn split_port(entry: &str) -> (&str, Option<&str>) {
    match entry.rsplit_once(':') {
        Some((name, port)) if !name.contains(':') || name.ends_with(']') => {
            (name.trim_matches(['[', ']']), Some(port).filter(|port| !port.is_empty()))
        }
        _ => (entry, None),
    }
}

/// A domain covers its subdomains. After `.` or `*.` it covers only those.
fn is_in_domain(host: &str, entry: &str) -> bool {
    let domain = entry.strip_prefix("*.").or(entry.strip_prefix('.')).unwrap_or(entry);
    let is_below = host.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.'));
    !domain.is_empty() && (is_below || host == entry)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(proxy_url: &str, server: &str, variables: &str) -> String {
        let variable = |name: &str| {
            let mut all = variables.split(' ').filter_map(|entry| entry.split_once('='));
            all.find(|(key, _)| *key == name).map(|(_, value)| value.to_owned())
        };
        match choose(Some(proxy_url), &server.parse().unwrap(), variable) {
            Ok(proxy) => proxy.map_or("none".into(), |proxy| proxy.address.host().unwrap().into()),
            Err(error) => error.setting.into(),
        }
    }

    #[test]
    fn the_file_wins_and_no_proxy_has_no_say_over_it() {
        assert_eq!(chosen("a", "https://cp", "HTTPS_PROXY=b NO_PROXY=*"), "a");
        assert_eq!(chosen("a", "https://127.0.0.1", ""), "a");
        assert_eq!(chosen("direct", "https://cp", "HTTPS_PROXY=b"), "none");
    }

    #[test]
    fn the_variable_follows_the_servers_scheme() {
        assert_eq!(chosen("", "https://cp", "https_proxy=a HTTPS_PROXY=b HTTP_PROXY=c"), "b");
        assert_eq!(chosen("", "https://cp", "https_proxy=a HTTPS_PROXY="), "a");
        assert_eq!(chosen("", "https://cp", "HTTP_PROXY=a ALL_PROXY=b"), "none");
        assert_eq!(chosen("", "http://cp", "http_proxy=a HTTPS_PROXY=b"), "a");
    }

    #[test]
    fn a_bad_url_is_an_error_only_where_it_would_be_used() {
        assert_eq!(chosen("ftp://a", "https://cp", ""), "proxy-url");
        assert_eq!(chosen("", "https://cp", "https_proxy=ftp://a"), "https_proxy");
        assert_eq!(chosen("", "https://cp", "https_proxy=ftp://a no_proxy=cp:443"), "none");
    }

    #[test]
    fn an_entry_covers_a_domain_an_address_or_a_range() {
        for (list, exempt, proxied) in [
            ("example.com", "example.com", "badexample.com"),
            ("a, EXAMPLE.com ,", "cp.Example.com", "example.com.evil"),
            (".example.com", "cp.example.com", "example.com"),
            ("*.example.com", "a.cp.example.com", "example.com"),
            ("a:6443,b:443", "a", "b"),
            ("192.0.2.1", "192.0.2.1", "192.0.2.10"),
            ("2.1,198.51.100.7/24", "198.51.100.200", "192.0.2.1"),
            ("2001:db8::1", "2001:db8:0::1", "2001:db8::2"),
            ("[2001:db8::1]:6443,[2001:db8::2]:1", "2001:db8::1", "2001:db8::2"),
            ("2001:db8::/32", "2001:db8::5", "192.0.2.1"),
            (",.,:,/,[,a/99", "localhost", "a."),
            ("", "127.0.0.2", "192.0.2.1"),
            ("", "::1", "a"),
        ] {
            assert!(exempts(list, exempt, 6443), "{list} does not exempt {exempt}");
            assert!(!exempts(list, proxied, 6443), "{list} exempts {proxied}");
        }
    }

    #[test]
    fn a_star_covers_names_and_addresses() {
        assert!(["a", "192.0.2.1", "2001:db8::1"].iter().all(|host| exempts("b,*", host, 1)));
    }
}
