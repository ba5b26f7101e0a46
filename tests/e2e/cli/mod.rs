//! The commands that an operator runs.

pub mod check;
pub mod doctor;
pub mod escapes;
pub mod explain;
pub mod operating;
pub mod usage;
