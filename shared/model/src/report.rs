//! What a run did. The JSON form of [`Report`] is a public interface.

use serde::{Serialize, Serializer};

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
    /// This report and `other` as one.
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
    /// The object's kind.
    pub kind: Kind,
    /// The object's name. A list has none.
    pub name: String,
    /// What happened, or in a dry run what would have.
    pub outcome: Outcome,
    /// Why, where the outcome does not speak for itself.
    pub reason: Option<String>,
    /// The fields that were written.
    pub changes: Vec<Change>,
    /// The fields that differ from what we would write, and were left.
    pub drift: Vec<Change>,
    /// What went wrong.
    pub error: Option<Failure>,
}

impl ObjectResult {
    /// An outcome with nothing more to say.
    pub fn new(kind: Kind, name: impl Into<String>, outcome: Outcome) -> Self {
        let (changes, drift) = Default::default();
        Self { kind, name: name.into(), outcome, reason: None, changes, drift, error: None }
    }

    /// An object that could not be reconciled.
    pub fn failed(kind: Kind, name: impl Into<String>, failure: Failure) -> Self {
        let reason = Some(failure.cause.clone());
        Self { reason, error: Some(failure), ..Self::new(kind, name, Outcome::Failed) }
    }

    /// Adds the reason for the outcome.
    #[must_use]
    pub fn because(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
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

/// What a result is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// The list of Nodes, when it could not be read.
    NodeList,
    /// A Node.
    Node,
    /// The list of claims on pod CIDRs, when it could not be read or tidied.
    LeaseList,
    /// The list of certificate requests, when it could not be read.
    CsrList,
    /// A certificate request.
    Csr,
}

impl Kind {
    /// The kind as Kubernetes spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NodeList => "NodeList",
            Self::Node => "Node",
            Self::LeaseList => "LeaseList",
            Self::CsrList => "CertificateSigningRequestList",
            Self::Csr => "CertificateSigningRequest",
        }
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// What happened to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// The Node lost its `uninitialized` taint.
    Initialized,
    /// The Node was written to.
    Updated,
    /// The Node was right already.
    Unchanged,
    /// The certificate request was approved.
    Approved,
    /// The certificate request was denied.
    Denied,
    /// The Node was deleted.
    Deleted,
    /// The certificate request could be neither approved nor denied. See the error.
    Pending,
    /// The object is not ours, is gone, or [is unreachable](ObjectResult::is_unreachable).
    Skipped,
    /// See the error.
    Failed,
}

impl Outcome {
    /// The name in reports, logs and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Initialized => "initialized",
            Self::Updated => "updated",
            Self::Unchanged => "unchanged",
            Self::Approved => "approved",
            Self::Denied => "denied",
            Self::Deleted => "deleted",
            Self::Pending => "pending",
            Self::Skipped => "skipped",
            Self::Failed => "failed",
        }
    }
}

impl Serialize for Outcome {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}
