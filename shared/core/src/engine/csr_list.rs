//! Finds the certificate requests that a hint may refer to, when the hint does not name one.

use reconciler_model::{Csr, Kind, ObjectResult};

use super::attempts::retrying;
use super::output::Output;
use crate::attempt::Pass;
use crate::item::{Item, Key};
use crate::queue::{WorkQueue, Worker};

/// Queues the pending requests of `requester`, or of all nodes, unless they are already queued or
/// backing off. The newest request of `requester` is always queued, because the hint was about it.
pub(super) async fn run<W>(pass: &Pass<'_>, queue: &WorkQueue<W>, requester: Option<&str>) -> Output
where
    W: Worker<Key = Key, Item = Item, Output = Output>,
{
    let pending = match retrying(pass, |attempt| async move { attempt.pending_csrs().await }).await
    {
        Ok(pending) => pending,
        Err(failure) => return ObjectResult::failed(Kind::CsrList, "", failure).into(),
    };
    let is_meant = |csr: &&Csr| requester.is_none() || csr.requester() == requester;
    let mut csrs = Vec::from_iter(pending.iter().filter(is_meant));
    // Creation times are whole seconds, so break ties by `resourceVersion`. A pending request still
    // has the version that it was created with.
    csrs.sort_by_key(|csr| {
        (csr.metadata.creation_timestamp, csr.metadata.resource_version.parse::<u64>().ok())
    });
    let key = |csr: &Csr| Key::Csr(csr.metadata.name.clone());
    let add =
        |key, warns| queue.add(key, Item { warns, only_if_unsettled: true, ..pass.item.clone() });
    let hinted = requester.and_then(|_| csrs.pop()).map(|csr| add(key(csr), true));
    let others = csrs.into_iter().rev().map(key).filter(|key| queue.is_due(key));
    Output::Listed { hinted, others: others.map(|key| add(key, false)).collect() }
}
