//! Turns what triggers send into hints. Nothing here does I/O, and nothing here is believed: a
//! decoder takes a name from an event, and the reconciler then reads the object itself.

pub mod admission;
pub mod audit;
mod bounds;
pub mod call;
pub mod cloudevents;
pub mod message;

use std::fmt::Display;

use serde::Deserialize;

/// A body that is not what its route takes.
#[derive(Debug, thiserror::Error)]
#[error("expected {expected}: {problem}")]
pub struct Malformed {
    expected: &'static str,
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
    // Checking the whole at once is much faster than leaving the parser to check each piece.
    let text = str::from_utf8(body).map_err(|error| Malformed::new(expected, error))?;
    serde_json::from_str(text).map_err(|error| Malformed::new(expected, error))
}
