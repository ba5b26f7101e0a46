//! The commands that an operator runs.

pub mod check;
pub mod doctor;
pub mod escapes;
pub mod explain;
mod history;
pub mod operating;
pub mod usage;
