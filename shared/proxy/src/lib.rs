//! Connects through HTTP and SOCKS5 proxies, which it chooses as kubectl and talosctl do.
//!
//! Start at [`Proxy::choose`]. A [`Proxy`] is a connector for hyper and tonic.

mod choice;
mod no_proxy;
mod proxy;
mod tunnel;

pub use choice::InvalidProxy;
pub use proxy::Proxy;
pub use tunnel::TunnelError;
