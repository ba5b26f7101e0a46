//! The part of the Talos API that talos-reconciler reads, wire-compatible with Talos 1.3 and later.
//!
//! Talos keeps its state as resources. [`cosi`] fetches them; each carries one of the [`specs`] as
//! bytes, and [`Located`] says where a spec is kept.

mod address;
mod located;

pub use located::Located;

/// The resource API.
pub mod cosi {
    tonic::include_proto!("cosi.resource");
}

/// The version call.
pub mod machine {
    tonic::include_proto!("machine");
}

/// The contents of resources.
pub mod specs {
    tonic::include_proto!("specs");
}
