//! A pass over one certificate request.

use reconciler_cluster::Decision;
use reconciler_model::{Csr, Failure, Kind, Metadata, Outcome, Step, ObjectResult};

use super::job::{self, Job};
use super::output::Output;
use crate::attempt::{Attempt, Pass};
use crate::controllers::Registry;

pub(super) async fn run(pass: &Pass<'_>, controllers: &Registry, name: &str) -> Output {
    job::run(pass, controllers, &mut CsrJob { name, csr: None }).await
}

struct CsrJob<'a> {
    name: &'a str,
    csr: Option<Csr>,
}

impl Job for CsrJob<'_> {
    const KIND: Kind = Kind::Csr;

    /// Always reads the request again, because another pass may have decided it since the list.
    async fn read(&mut self, attempt: &Attempt<'_>) -> Result<(), Failure> {
        self.csr = attempt.reader(Step::ReadRequest).await?.csr(self.name).await?;
        Ok(())
    }

    fn metadata(&self) -> Option<&Metadata> {
        self.csr.as_ref().map(|csr| &csr.metadata)
    }

    async fn reconcile(
        &mut self,
        attempt: &Attempt<'_>,
        controllers: &Registry,
    ) -> Result<Output, Failure> {
        let result = |outcome, reason| ObjectResult::new(Kind::Csr, self.name, outcome).because(reason);
        let pending = self.csr.as_ref().filter(|csr| csr.is_pending());
        let Some((csr, controller)) = pending.zip(controllers.csrs.as_ref()) else {
            if attempt.pass.item.only_if_unsettled {
                return Ok(Output::Settled);
            }
            return Ok(result(Outcome::Skipped, "it is no longer pending".into()).into());
        };
        let (decision, reason) = controller.decide(attempt, csr).await?;
        if let Some(decision) = decision.filter(|_| !attempt.pass.dry_run) {
            attempt.writer(Step::WriteDecision).await?.decide(csr, decision, &reason).await?;
        }
        let outcome = match decision {
            Some(Decision::Approved) => Outcome::Approved,
            Some(Decision::Denied) => Outcome::Denied,
            None => Outcome::Skipped,
        };
        Ok(result(outcome, reason).into())
    }

    fn give_up(&mut self, failure: Failure) -> ObjectResult {
        // We report a failure only if loading or the write failed, or if Kubernetes refuses a read
        // permanently. Otherwise the request is reported as pending.
        let is_ours = match failure.step {
            Step::WriteDecision | Step::Load => true,
            Step::ReadRequest | Step::ReadNode => !failure.is_retryable(),
            _ => false,
        };
        let outcome = if is_ours { Outcome::Failed } else { Outcome::Pending };
        ObjectResult { outcome, ..ObjectResult::failed(Kind::Csr, self.name, failure) }
    }
}
