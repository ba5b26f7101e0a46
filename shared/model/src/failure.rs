//! Why an object could not be reconciled, and what to do about it.

use std::error::Error;
use std::{fmt, io};

use serde::{Serialize, Serializer};

use crate::names::abridged;

/// How many names a message gives. A cloned machine image can give a whole cluster one ID.
const MAX_NAMES: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{}: {cause}; {remedy}", step.as_str())]
pub struct Failure {
    pub step: Step,
    #[serde(skip)]
    pub kind: FailureKind,
    /// What went wrong. Never holds a key or a token.
    pub cause: String,
    /// What an operator can do.
    pub remedy: String,
    #[serde(rename = "retryable")]
    pub retry: Retry,
}

impl Failure {
    pub fn transient(step: Step, cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        let kind = FailureKind::Other;
        Self { step, kind, cause: cause.into(), remedy: remedy.into(), retry: Retry::Later }
    }

    /// It is not retried, because somebody must change something first.
    pub fn permanent(step: Step, cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::transient(step, cause, remedy).retried(Retry::Never)
    }

    #[must_use]
    pub fn retried(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    /// Whether the API server answered with one of `statuses`.
    pub fn has_status(&self, statuses: &[u16]) -> bool {
        matches!(self.kind, FailureKind::Status(status) if statuses.contains(&status))
    }

    /// Whether the same request could succeed later.
    pub fn is_retryable(&self) -> bool {
        self.retry != Retry::Never
    }
}

/// What a caller may conclude from a failure, beyond its step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// A call for a Node's machine got no answer from that machine.
    MachineUnreachable,
    /// The machine that answered has the right name, and not the UUID that the Node reports.
    OtherUuid,
    /// The API server answered with this HTTP status.
    Status(u16),
    Other,
}

/// How to retry. Reports show only whether the failure is retryable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    /// Retrying cannot help.
    Never,
    /// After a pause.
    Later,
    /// After a pause, with the credentials read again: they may have been replaced.
    ReloadCredentials,
    /// At once, from a new read: another writer was faster.
    Conflict,
}

impl Serialize for Retry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bool(*self != Self::Never)
    }
}

/// The steps that can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(into = "&str")]
#[strum(serialize_all = "kebab-case")]
pub enum Step {
    /// Reading the config, the credentials or the tokens.
    Load,
    List,
    ReadNode,
    ReadMachine,
    /// Making sure that the machine is the Node's.
    CheckIdentity,
    /// Applying the config's rules.
    Transform,
    /// Deciding what the Node should look like.
    Plan,
    /// Writing to `nodes/status`.
    WriteStatus,
    /// Writing to `nodes`.
    WriteSpec,
    /// Choosing and claiming pod CIDRs.
    Allocate,
    Delete,
    /// Reading a certificate request.
    ReadRequest,
    /// Checking the names in a certificate request.
    Verify,
    /// Approving or denying a certificate request.
    WriteDecision,
    WriteEvent,
}

impl Step {
    /// The name in reports and logs. Users match on these.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// The `reason` of the Warning Event for a failure in this step.
    pub fn event_reason(self) -> &'static str {
        match self {
            Self::Load | Self::List | Self::ReadNode | Self::ReadRequest => "ReadFailed",
            Self::ReadMachine => "MachineUnreadable",
            Self::CheckIdentity => "WrongMachine",
            Self::Transform => "RuleFailed",
            Self::Plan => "PlanFailed",
            Self::Allocate => "CIDRNotAvailable",
            Self::Verify => "NotVerified",
            Self::WriteStatus
            | Self::WriteSpec
            | Self::Delete
            | Self::WriteDecision
            | Self::WriteEvent => "WriteFailed",
        }
    }
}

/// A problem with some Nodes that an operator must fix. `doctor` shows it as a finding. A pass adds
/// it to each Node's result, and records an Event.
#[derive(Debug)]
pub struct Warning {
    /// The Event's reason.
    pub reason: &'static str,
    /// The name of `doctor`'s check.
    pub check: &'static str,
    pub detail: String,
    pub nodes: Vec<String>,
    pub remedy: String,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}): {}", self.detail, abridged(&self.nodes, MAX_NAMES), self.remedy)
    }
}

/// Formats an error and its sources on one line. A source whose text is already there is skipped.
pub fn causes(error: &dyn Error) -> String {
    let mut line = error.to_string();
    for source in std::iter::successors(error.source(), |error| (*error).source()) {
        let text = source.to_string();
        if !line.contains(&text) {
            line = format!("{line}: {text}");
        }
    }
    line.replace('\n', " ")
}

/// The first `T` among `error` and its sources.
pub fn find_cause<'a, T: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a T> {
    error.downcast_ref().or_else(|| match error.downcast_ref::<io::Error>() {
        // Its `source` would skip the error that it wraps.
        Some(error) => find_cause(error.get_ref()?),
        None => find_cause(error.source()?),
    })
}
