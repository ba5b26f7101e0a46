//! Whether a kubelet gets the serving certificate that it asks for.
//!
//! The signer signs whatever names an approved request has, and the cluster's clients trust that
//! CA. So two questions are asked in turn. [`inspect`]: is this a request that an honest kubelet
//! could make? If not, it is denied. [`Evidence::check`]: are the names this node's own? If not, it
//! stays pending, since the facts may change and a denied kubelet asks again every 32 s.

mod evidence;
mod request;

pub use evidence::{Evidence, Exemptions};
pub use request::{Names, inspect};
