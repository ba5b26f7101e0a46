//! From addresses on the wire to the standard library's.

use std::net::IpAddr;

use crate::specs::{Addr, Prefix};

impl Addr {
    /// The address, unless it is unset or malformed.
    pub fn to_ip(&self) -> Option<IpAddr> {
        decode(&self.ip)
    }
}

impl Prefix {
    /// The address and the length, unless they are unset or malformed.
    pub fn to_parts(&self) -> Option<(IpAddr, u8)> {
        Some((decode(&self.ip)?, self.length.try_into().ok()?))
    }
}

fn decode(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

/// The byte strings are ones that talosctl 1.12 decodes to the values beside them.
#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    fn bytes(hex: &str) -> Vec<u8> {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (0..hex.len()).step_by(2).map(byte).collect()
    }

    #[test]
    fn addresses_match_the_wire() {
        for (ip, hex) in [
            ("192.0.2.10", "0a04c000020a"),
            ("2001:db8::1", "0a1020010db8000000000000000000000001"),
        ] {
            let ip: IpAddr = ip.parse().unwrap();
            assert_eq!(Addr::decode(&*bytes(hex)).unwrap().to_ip(), Some(ip));
        }
    }

    #[test]
    fn prefixes_match_the_wire() {
        for (ip, length, hex) in [
            ("192.0.2.10", 24, "0a04c000020a1018"),
            ("203.0.113.7", 32, "0a04cb0071071020"),
            ("0.0.0.0", 0, "0a0400000000"),
            ("::", 0, "0a1000000000000000000000000000000000"),
            ("2001:db8::1", 64, "0a1020010db80000000000000000000000011040"),
            ("2001:db8::1", 128, "0a1020010db8000000000000000000000001108001"),
            ("::ffff:192.0.2.1", 128, "0a1000000000000000000000ffffc0000201108001"),
        ] {
            let ip = ip.parse().unwrap();
            assert_eq!(Prefix::decode(&*bytes(hex)).unwrap().to_parts(), Some((ip, length)));
        }
    }

    #[test]
    fn an_empty_message_is_an_unset_address() {
        assert_eq!(Addr::decode(&[][..]).unwrap().to_ip(), None);
        assert_eq!(Prefix::decode(&[][..]).unwrap().to_parts(), None);
    }

    #[test]
    fn malformed_prefixes_have_no_parts() {
        assert!(Prefix::decode(&*bytes("c000020a18")).ok().and_then(|p| p.to_parts()).is_none());
        assert_eq!(Prefix { ip: vec![192, 0, 2], length: 24 }.to_parts(), None);
        assert_eq!(Prefix { ip: vec![192, 0, 2, 10], length: -1 }.to_parts(), None);
    }
}
