//! Which pod CIDRs a Node gets.
//!
//! [`pools`] says where they may come from, and a [`Ledger`] of what is taken chooses among them.

mod capacity;
mod ledger;
mod pool;
mod settings;

pub use capacity::capacity_warning;
pub use ledger::{Choice, Holder, Ledger, Start};
pub use pool::{Pool, pools};
pub use settings::{Allocator, Settings};
