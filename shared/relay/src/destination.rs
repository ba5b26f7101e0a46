//! Where hints go.

use std::fmt;

use reconciler_aws::Queue;

use crate::function::Function;

/// Where hints go.
#[derive(Clone)]
pub enum Destination {
    /// To an HTTP function, or a broker in front of one.
    Function(Box<Function>),
    /// To a queue that Lambda reads.
    Queue(Box<Queue>),
    /// To the reconciler in this process.
    InPlace,
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Function(function) => function.fmt(f),
            Self::Queue(_) => f.write_str("SQS"),
            Self::InPlace => f.write_str("this process"),
        }
    }
}
