//! Conversions between addresses on the wire and the standard library's.

use std::net::IpAddr;

use crate::specs::{Addr, Prefix};

impl Addr {
    /// The address, unless it is unset or malformed.
    pub fn to_ip(&self) -> Option<IpAddr> {
        decode(&self.ip)
    }
}

impl From<IpAddr> for Addr {
    fn from(ip: IpAddr) -> Self {
        Self { ip: encode(ip) }
    }
}

impl Prefix {
    /// An address with the length of its network.
    pub fn new(ip: IpAddr, length: u8) -> Self {
        Self { ip: encode(ip), length: length.into() }
    }

    /// The address and the length, unless they are unset or malformed.
    pub fn to_parts(&self) -> Option<(IpAddr, u8)> {
        Some((decode(&self.ip)?, self.length.try_into().ok()?))
    }
}

fn encode(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    }
}

fn decode(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}
