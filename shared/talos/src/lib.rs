//! Reads machines over the Talos API.
//!
//! A machine is never dialled. Every call goes to one of the talosconfig's endpoints, which
//! forwards it to the machine in the `node` header. Start with [`Talosconfig::parse`], then
//! [`Talos::new`].

mod client;
mod limit;
mod omni;
mod read;
mod saved;
mod talosconfig;

pub use client::{Endpoint, EndpointError, Observer, ReadError, Talos};
pub use limit::{Permit, TalosLimit};
pub use omni::{OmniKey, OmniKeyError};
pub use read::Route;
pub use saved::{Saved, SavedError, SavedMachine};
pub use talosconfig::{Overrides, Talosconfig, TalosconfigError};
