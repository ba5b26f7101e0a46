//! The test bed and the simulator themselves.

pub mod bed;
pub mod simulator;
