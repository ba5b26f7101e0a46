//! Decodes the payloads of triggers into hints. Nothing here does I/O. Payloads are not trusted: a
//! decoder takes only names from an event, and the reconciler then reads the objects itself.

pub mod admission;
pub mod audit;
mod bounds;
pub mod call;
pub mod cloudevents;
pub mod ec2;
pub mod message;

use std::fmt::Display;

use serde::Deserialize;

/// Says whether a Node that an event carries is worth a hint.
pub type NeedsWork<'a> = &'a dyn Fn(&reconciler_model::Node) -> bool;

/// A request body that is not valid for its route.
#[derive(Debug, thiserror::Error)]
#[error("expected {expected}: {problem}")]
pub struct Malformed {
    expected: &'static str,
    /// Text and not a source, because a parse error holds the rejected value, however long it is.
    problem: String,
}

impl Malformed {
    fn new(expected: &'static str, problem: impl Display) -> Self {
        Self { expected, problem: bounds::beginning(problem) }
    }
}

/// Parses a JSON object. Serde would also fill a struct from an array, which no sender means.
fn object<'a, T: Deserialize<'a>>(expected: &'static str, body: &'a [u8]) -> Result<T, Malformed> {
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(Malformed::new(expected, "the body is not a JSON object"));
    }
    // Validating UTF-8 once is much faster than letting the parser validate each string.
    let text = str::from_utf8(body).map_err(|error| Malformed::new(expected, error))?;
    serde_json::from_str(text).map_err(|error| Malformed::new(expected, error))
}
