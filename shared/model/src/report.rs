//! What a run did. The JSON form of [`Report`] is a public interface.

use serde::{Serialize, Serializer};
use strum::IntoStaticStr;

use crate::{Change, Failure};

/// The result of one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Report {
    /// One for each object that was started, sorted by kind and name.
    pub results: Vec<ObjectResult>,
    /// How many objects were not finished when time ran out.
    pub remaining: usize,
}

impl Report {
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.results.extend(other.results);
        Self { remaining: self.remaining + other.remaining, ..self }
    }

    /// Whether every object was reached and none failed.
    pub fn is_success(&self) -> bool {
        self.remaining == 0 && self.results.iter().all(|result| result.outcome != Outcome::Failed)
    }

    /// Whether repeating the request could make more progress.
    pub fn is_worth_retrying(&self) -> bool {
        self.remaining > 0 || self.results.iter().any(ObjectResult::is_worth_retrying)
    }
}

/// The result for one object.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ObjectResult {
    pub kind: Kind,
    /// The object's name. A list has none.
    pub name: String,
    /// What happened, or in a dry run what would have.
    pub outcome: Outcome,
    /// Why, where the outcome does not speak for itself, and any warnings. After a failure, the
    /// first is its cause.
    #[serde(rename = "reason", serialize_with = "serialize_joined")]
    pub reasons: Vec<String>,
    /// The fields that were written.
    pub changes: Vec<Change>,
    /// The fields that differ from what we would write, and were left.
    pub drift: Vec<Change>,
    pub error: Option<Failure>,
}

impl ObjectResult {
    pub fn new(kind: Kind, name: impl Into<String>, outcome: Outcome) -> Self {
        Self {
            kind,
            name: name.into(),
            outcome,
            reasons: Vec::new(),
            changes: Vec::new(),
            drift: Vec::new(),
            error: None,
        }
    }

    pub fn failed(kind: Kind, name: impl Into<String>, failure: Failure) -> Self {
        let result = Self::new(kind, name, Outcome::Failed).because(&failure.cause);
        Self { error: Some(failure), ..result }
    }

    #[must_use]
    pub fn because(mut self, reason: impl Into<String>) -> Self {
        self.reasons.push(reason.into());
        self
    }

    pub fn reason(&self) -> Option<String> {
        joined(&self.reasons)
    }

    /// The reason and the message of the Normal Event that says what was written, if anything was.
    pub fn event(&self) -> Option<(&'static str, String)> {
        let changes = || Change::lines(&self.changes).join("; ");
        match self.outcome {
            Outcome::Approved => Some(("Approved", self.reason()?)),
            Outcome::Denied => Some(("Denied", self.reason()?)),
            Outcome::Initialized => Some(("Initialized", changes())),
            // A deletion records its own Event.
            Outcome::Deleted => None,
            _ => (!self.changes.is_empty()).then(|| ("Updated", changes())),
        }
    }

    /// Whether this is an initialised Node that was skipped because its machine does not answer.
    pub fn is_unreachable(&self) -> bool {
        self.outcome == Outcome::Skipped && self.error.is_some()
    }

    /// Whether retrying the object could help. An unreachable Node is left to the next sweep.
    pub fn is_worth_retrying(&self) -> bool {
        !self.is_unreachable() && self.error.as_ref().is_some_and(Failure::is_retryable)
    }
}

impl From<ObjectResult> for Report {
    fn from(result: ObjectResult) -> Self {
        Self { results: vec![result], remaining: 0 }
    }
}

fn joined(reasons: &[String]) -> Option<String> {
    (!reasons.is_empty()).then(|| reasons.join("; "))
}

fn serialize_joined<S: Serializer>(reasons: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    joined(reasons).serialize(serializer)
}

/// What a result is about, as Kubernetes spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, IntoStaticStr)]
#[serde(into = "&str")]
pub enum Kind {
    /// The list of Nodes, when it could not be read.
    NodeList,
    Node,
    /// The list of claims on pod CIDRs, when it could not be read or tidied.
    LeaseList,
    /// The list of certificate requests, when it could not be read.
    #[strum(serialize = "CertificateSigningRequestList")]
    CsrList,
    #[strum(serialize = "CertificateSigningRequest")]
    Csr,
}

impl Kind {
    pub fn is_list(self) -> bool {
        !matches!(self, Self::Node | Self::Csr)
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, IntoStaticStr)]
#[serde(into = "&str")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    /// The Node lost its `uninitialized` taint.
    Initialized,
    /// The Node was written to.
    Updated,
    /// The Node was right already.
    Unchanged,
    Approved,
    Denied,
    Deleted,
    /// The certificate request could be neither approved nor denied. See the error.
    Pending,
    /// The object is not ours, is gone, or [is unreachable](ObjectResult::is_unreachable).
    Skipped,
    /// See the error.
    Failed,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}
