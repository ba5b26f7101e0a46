//! What `doctor` found.

use serde::{Serialize, Serializer};

use crate::Failure;

/// The result of one check. The constructors make sure that every problem has a remedy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What was checked. Users match on these.
    pub check: &'static str,
    /// How it went.
    pub status: Health,
    /// What was seen. Never holds a key or a token.
    pub detail: String,
    /// The Nodes or certificate requests that it is about.
    pub objects: Vec<String>,
    /// What an operator can do.
    pub remedy: Option<String>,
}

/// How a check went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    /// Nothing is wrong.
    Ok,
    /// It was not needed, or an earlier failure kept it from running.
    Skipped,
    /// It works, but needs attention.
    Warning,
    /// It does not work.
    Failed,
}

impl Finding {
    /// Nothing is wrong.
    pub fn ok(check: &'static str, detail: impl Into<String>) -> Self {
        Self { check, status: Health::Ok, detail: detail.into(), objects: Vec::new(), remedy: None }
    }

    /// The check did not run, for this reason.
    pub fn skipped(check: &'static str, reason: impl Into<String>) -> Self {
        Self { status: Health::Skipped, ..Self::ok(check, reason) }
    }

    /// It works, but needs attention.
    pub fn warning(
        check: &'static str,
        detail: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { status: Health::Warning, remedy: Some(remedy.into()), ..Self::ok(check, detail) }
    }

    /// It does not work.
    pub fn failed(
        check: &'static str,
        detail: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { status: Health::Failed, ..Self::warning(check, detail, remedy) }
    }

    /// The check ended in `failure`.
    pub fn of(check: &'static str, failure: &Failure) -> Self {
        Self::failed(check, &failure.cause, &failure.remedy)
    }

    /// The same finding about `objects`, or none if there are none.
    pub fn about<'a>(self, objects: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        let objects: Vec<_> = objects.into_iter().map(str::to_owned).collect();
        (!objects.is_empty()).then_some(Self { objects, ..self })
    }
}

impl Health {
    /// The name in reports.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Skipped => "skipped",
            Self::Warning => "warning",
            Self::Failed => "failed",
        }
    }
}

impl Serialize for Health {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}
