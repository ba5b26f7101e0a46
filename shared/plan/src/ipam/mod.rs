//! Which pod CIDRs a Node gets.
//!
//! [`pools`] returns the ranges to allocate from. A [`Ledger`] knows what is taken, and chooses a
//! free block.

mod ledger;
mod pool;
mod settings;

pub use ledger::{Holder, Ledger, Start};
pub use pool::{Pool, capacity_warning, pools};
pub use settings::{Allocator, Settings};
