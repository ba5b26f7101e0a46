//! What is wrong with a config, and where.

use std::fmt;

use serde::Serialize;

/// An error or a warning. It is shown on one line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Problem {
    /// The line in the file, unless it is about the file as a whole.
    pub line: Option<usize>,
    /// The rule that it is in, such as `rule 2 "web"`.
    pub rule: Option<String>,
    pub message: String,
    /// What to do about it.
    pub hint: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.line, &self.rule) {
            (Some(line), Some(rule)) => write!(f, "line {line}, {rule}: ")?,
            (Some(line), None) => write!(f, "line {line}: ")?,
            (None, _) => {}
        }
        write!(f, "{}; {}", self.message, self.hint)
    }
}

/// Why a config was refused. It is shown as its first error.
#[derive(Debug, thiserror::Error)]
pub struct ConfigError {
    /// Every error, in the file's order. There is at least one.
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.errors.iter().take(1).try_for_each(|first| write!(f, "{first}"))?;
        match self.errors.len() {
            0 | 1 => Ok(()),
            count => write!(f, " (`talos-reconciler check` lists all {count} errors)"),
        }
    }
}

/// A problem without its line and rule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}: {hint}")]
pub(crate) struct Diagnostic {
    pub(crate) message: String,
    pub(crate) hint: String,
}

pub(crate) fn diagnostic(message: impl Into<String>, hint: impl Into<String>) -> Diagnostic {
    Diagnostic { message: message.into(), hint: hint.into() }
}

impl Diagnostic {
    /// Prefixes the message with `subject`.
    pub(crate) fn about(self, subject: &str) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

/// The name in `known` of which `word` is most likely a misspelling.
pub(crate) fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let scored =
        known.iter().map(|name| (strsim::osa_distance(&word, &name.to_lowercase()), *name));
    let near = scored.filter(|(distance, name)| *distance <= name.len().div_ceil(4));
    near.min().map(|(_, name)| name)
}

/// A hint for an unknown `word`: the closest known name, or else the list of all.
pub(crate) fn suggest(word: &str, known: &[&str]) -> String {
    match nearest(word, known) {
        Some(name) => format!("did you mean {name}?"),
        None => format!("use one of {}", known.join(", ")),
    }
}
