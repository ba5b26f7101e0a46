//! What `doctor` found.

use reconciler_model::{Failure, Warning};
use serde::Serialize;

/// The result of one check. The constructors make sure that every problem has a remedy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// What was checked. Users match on these.
    pub check: &'static str,
    pub status: Health,
    /// What was seen. Never holds a key or a token.
    pub detail: String,
    /// The Nodes or certificate requests that it is about.
    pub objects: Vec<String>,
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Health {
    Ok,
    /// It was not needed, or an earlier failure kept it from running.
    Skipped,
    Warning,
    Failed,
}

impl Finding {
    pub fn ok(check: &'static str, detail: impl Into<String>) -> Self {
        Self { check, status: Health::Ok, detail: detail.into(), objects: Vec::new(), remedy: None }
    }

    /// The check did not run, for this reason.
    pub fn skipped(check: &'static str, reason: impl Into<String>) -> Self {
        Self { status: Health::Skipped, ..Self::ok(check, reason) }
    }

    pub fn warning(
        check: &'static str,
        detail: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { status: Health::Warning, remedy: Some(remedy.into()), ..Self::ok(check, detail) }
    }

    pub fn failed(
        check: &'static str,
        detail: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { status: Health::Failed, ..Self::warning(check, detail, remedy) }
    }

    pub fn of(check: &'static str, failure: &Failure) -> Self {
        Self::failed(check, &failure.cause, &failure.remedy)
    }

    /// The same finding about `objects`, or none if there are none.
    pub fn about(self, objects: impl IntoIterator<Item = impl Into<String>>) -> Option<Self> {
        let objects: Vec<_> = objects.into_iter().map(Into::into).collect();
        (!objects.is_empty()).then_some(Self { objects, ..self })
    }
}

impl From<Warning> for Finding {
    fn from(Warning { check, detail, nodes, remedy, .. }: Warning) -> Self {
        Self { objects: nodes, ..Self::warning(check, detail, remedy) }
    }
}
