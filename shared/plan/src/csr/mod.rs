//! Whether a kubelet gets the serving certificate that it asks for.
//!
//! The signer signs whatever names an approved request has, and the cluster's clients trust its CA.
//! So there are two checks:
//!
//! [`inspect`] checks that an honest kubelet could have made the request. If not, it is denied.
//!
//! [`Evidence::check`] checks that the names belong to the requesting node. If not, the request
//! stays pending, because the facts may change and a denied kubelet asks again every 32 s.
//!
//! The exception is a request for a [former address](Evidence::former_address). A kubelet that starts
//! without a certificate waits 15 minutes for its first request, even if its Node's addresses change.
//! If that is denied, it asks for the new ones within seconds.

mod evidence;
mod request;

pub use evidence::Evidence;
pub use request::{Names, inspect};
