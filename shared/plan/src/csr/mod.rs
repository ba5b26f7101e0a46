//! Whether a kubelet gets the serving certificate that it asks for.
//!
//! The signer signs whatever names an approved request has, and the cluster's clients trust its CA.
//! So there are two checks:
//!
//! [`inspect`] checks that an honest kubelet could have made the request. If not, it is denied.
//!
//! [`Evidence::check`] checks that the names belong to the requesting node. If not, the request
//! stays pending, because the facts may change and a denied kubelet asks again every 32 s.

mod evidence;
mod request;

pub use evidence::Evidence;
pub use request::{Names, inspect};
