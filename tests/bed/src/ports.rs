//! Loopback ports for programs that cannot pick their own.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};

/// Below the kernel's ephemeral range, so that no outgoing connection takes a port between our
/// choice and the program's bind, or while the program restarts.
const PORTS: Range<u16> = 15000..32000;

/// A loopback address that is free now, and that this process has not handed out before.
pub fn free_address() -> Result<SocketAddr> {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let mut given = GIVEN.lock().unwrap_or_else(PoisonError::into_inner);
    PORTS
        .map(|_| SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(PORTS))))
        .find(|address| given.insert(address.port()) && TcpListener::bind(address).is_ok())
        .context("no loopback port is free")
}

/// Runs `start` again when another process was quicker to bind a port that it chose.
pub(crate) async fn retry_port_races<T>(mut start: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    for _ in 0..4 {
        match start().await {
            Err(error) if format!("{error:#}").contains("address already in use") => {}
            outcome => return outcome,
        }
    }
    start().await
}
