//! The quick retries within one pass.

use reconciler_model::{Failure, FactSet, Retry, Step};
use tokio::time::{Instant, sleep, timeout_at};

use crate::attempt::{Attempt, Pass};
use crate::inputs::Clients;
use crate::retry::Retries;

pub(crate) struct Attempts<'a> {
    pass: &'a Pass<'a>,
    retries: Retries,
    /// What the last attempt worked with.
    clients: Option<Clients>,
    since: Instant,
    retry: Option<Retry>,
    has_refreshed: bool,
}

impl<'a> Attempts<'a> {
    pub(crate) fn new(pass: &'a Pass<'a>) -> Self {
        let (retries, since) = (Retries::new(pass.deadline), pass.item.asked_at);
        Self { pass, retries, clients: None, since, retry: None, has_refreshed: false }
    }

    /// Begins an attempt, with the config and the credentials as they are now.
    pub(crate) async fn begin(&mut self) -> Result<Attempt<'a>, Failure> {
        let clients = timeout_at(self.pass.deadline, self.pass.context.inputs.clients()).await;
        let clients = clients.unwrap_or_else(|_| {
            let cause = "the config and the credentials did not arrive in time";
            Err(Failure::transient(Step::Load, cause, "check that their store can be reached"))
        })?;
        self.clients = Some(clients.clone());
        Ok(self.with(clients))
    }

    /// The last attempt that began.
    pub(super) fn last(&self) -> Option<Attempt<'a>> {
        self.clients.clone().map(|clients| self.with(clients))
    }

    fn with(&self, clients: Clients) -> Attempt<'a> {
        let Self { pass, since, retry, .. } = *self;
        Attempt { pass, clients, since, retry, extra_needs: FactSet::default() }
    }

    /// Waits until the next attempt is due, or says that there is to be none.
    pub(super) async fn again(&mut self, failure: &Failure) -> bool {
        if failure.retry == Retry::ReloadCredentials {
            self.pass.context.inputs.invalidate();
        }
        if let Some(pause) = self.retries.after(failure) {
            tracing::debug!(?pause, "trying again: {failure}");
            sleep(pause).await;
        } else if !(may_be_auth_error(failure) && self.has_new_credentials().await) {
            return false;
        }
        // A conflict is about the object, so what Talos said still holds.
        if failure.retry != Retry::Conflict {
            self.since = Instant::now();
        }
        self.retry = Some(failure.retry);
        true
    }

    /// Fetches the credentials again, once a pass: they may have moved to another account or role.
    async fn has_new_credentials(&mut self) -> bool {
        if std::mem::replace(&mut self.has_refreshed, true) {
            return false;
        }
        let fresh = timeout_at(self.pass.deadline, self.pass.context.inputs.refreshed()).await;
        let (Ok(Ok(fresh)), Some(last)) = (fresh, &self.clients) else { return false };
        !fresh.has_credentials_of(last)
    }
}

/// Whether a server may have refused our credentials. The other steps call no server.
fn may_be_auth_error(failure: &Failure) -> bool {
    use Step::{CheckIdentity, Load, Plan, Transform, Verify};
    failure.retry == Retry::Never
        && !matches!(failure.step, Load | CheckIdentity | Transform | Plan | Verify)
}

/// Runs `work` until it succeeds or the retries are used up.
pub(crate) async fn retrying<'a, T, F>(
    pass: &'a Pass<'a>,
    work: impl Fn(Attempt<'a>) -> F,
) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let mut attempts = Attempts::new(pass);
    loop {
        match async { work(attempts.begin().await?).await }.await {
            Err(failure) if attempts.again(&failure).await => {}
            result => return result,
        }
    }
}
