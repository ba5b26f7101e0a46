//! What a pass tells its callers, and how that becomes a report.

use futures::future::join_all;
use reconciler_model::{Kind, Report, Retry, Step, ObjectResult};
use tokio::time::{Instant, timeout_at};

use crate::queue::Ticket;

#[derive(Clone)]
pub(crate) enum Output {
    ObjectResult(Box<ObjectResult>),
    /// The object did not appear to need work, and was skipped without a result.
    Settled,
    /// Time ran out before the object was finished.
    OutOfTime,
    /// A list has added these certificate requests to the queue.
    Listed {
        /// The request that the hint was about, if the hint named the requester.
        hinted: Option<Ticket<Self>>,
        others: Vec<Ticket<Self>>,
    },
}

impl From<ObjectResult> for Output {
    fn from(result: ObjectResult) -> Self {
        Self::ObjectResult(Box::new(result))
    }
}

impl Output {
    pub(super) fn is_worth_retrying(&self) -> bool {
        match self {
            Self::ObjectResult(result) => result.is_worth_retrying(),
            Self::OutOfTime => true,
            Self::Settled | Self::Listed { .. } => false,
        }
    }

    /// Whether a request stays pending because of its own node, and not because of our failure.
    pub(super) fn is_stuck_request(&self) -> bool {
        let Self::ObjectResult(result) = self else { return false };
        let failure = result.error.as_ref().filter(|_| result.kind == Kind::Csr);
        failure.is_some_and(|failure| {
            matches!(failure.step, Step::ReadMachine | Step::CheckIdentity | Step::Verify)
                && failure.retry != Retry::ReloadCredentials
        })
    }

    fn into_report(self) -> Report {
        match self {
            Self::ObjectResult(result) => Report { results: vec![*result], remaining: 0 },
            Self::OutOfTime => Report { results: Vec::new(), remaining: 1 },
            Self::Settled | Self::Listed { .. } => Report::default(),
        }
    }
}

/// Waits until `deadline` for one pass, and for those that it starts.
pub(crate) async fn report_of(ticket: Ticket<Output>, deadline: Instant) -> Report {
    let output = |ticket: Ticket<Output>| async move {
        timeout_at(deadline, ticket.output()).await.ok().flatten().unwrap_or(Output::OutOfTime)
    };
    let (hinted, others) = match output(ticket).await {
        Output::Listed { hinted, others } => (hinted, others),
        output => return output.into_report(),
    };
    let hinted = join_all(hinted.map(output)).await;
    let others = join_all(others.into_iter().map(output)).await;
    // If an unrelated request is stuck, the sender should not have to resend this hint.
    let others = others.into_iter().filter(|output| !output.is_stuck_request());
    hinted.into_iter().chain(others).map(Output::into_report).fold(Report::default(), Report::and)
}
