//! Claiming a Node's pod CIDRs: choose, claim, look again. [`Ledger`] says why that is enough.

use futures::future::try_join_all;
use ipnet::IpNet;
use reconciler_model::{Failure, Machine, Network, Node, NodeAddress, Retry, Step};
use reconciler_plan::ipam::{Holder, Ledger, Start, pools};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::inputs::Current;
use crate::run::Run;

/// How many spent claims are deleted at once.
const RELEASES: usize = 16;

/// The run's latest ledger, and when its reading began.
///
/// Reading one lists every claim and every Node. All who ask during one reading share the next, so
/// a backfill pays for it once a wave and not once a Node.
pub(crate) type Surveys = Mutex<Option<(Instant, Ledger)>>;

impl Run<'_> {
    /// The ranges for `node`, claimed and safe to write.
    pub(crate) async fn allocate(
        &self,
        inputs: &Current,
        node: &Node,
        machine: Option<(&Machine, &[NodeAddress])>,
        start: Start,
    ) -> Result<Vec<IpNet>, Failure> {
        let (settings, uid) = (&self.options.ipam, node.metadata.uid.as_str());
        let network =
            if settings.lacks_ranges() { self.network(inputs).await? } else { Network::default() };
        let pools = pools(&inputs.config, settings, &settings.over(network), machine)?;

        // An old ledger is good enough for a first guess, since every guess is checked. A dry run
        // keeps its first, which remembers what it would have given out.
        let since = (start == Start::Scattered && !self.request.dry_run).then(Instant::now);
        let choices =
            self.with_ledger(inputs, since, |ledger| ledger.choose(uid, &pools, start)).await??;
        let ranges: Vec<_> = choices.iter().map(|choice| choice.range).collect();
        if self.request.dry_run {
            return Ok(ranges);
        }
        for choice in choices.iter().filter(|choice| !choice.is_claimed) {
            inputs
                .cluster
                .until(self.deadline)
                .claim(&settings.namespace, choice.range, node)
                .await?;
        }
        let all_stand =
            |ledger: &mut Ledger| ranges.iter().all(|range| ledger.is_exclusive(uid, *range));
        if self.with_ledger(inputs, Some(Instant::now()), all_stand).await? {
            return Ok(ranges);
        }
        let cause = format!("another Node was quicker to claim {ranges:?}");
        Err(Failure::passing(Step::Allocate, cause, "try again").retried(Retry::Conflict))
    }

    /// Gives `work` a ledger whose reading began after `since`, or with `None` any of this run.
    pub(crate) async fn with_ledger<T>(
        &self,
        inputs: &Current,
        since: Option<Instant>,
        work: impl FnOnce(&mut Ledger) -> T,
    ) -> Result<T, Failure> {
        let mut latest = self.surveys.lock().await;
        let is_fresh = |(began, _): &(Instant, _)| since.is_none_or(|since| *began > since);
        let survey = match latest.take().filter(is_fresh) {
            Some(survey) => survey,
            None => (Instant::now(), self.survey(inputs).await?),
        };
        Ok(work(&mut latest.insert(survey).1))
    }

    /// Reads a ledger, and deletes the claims that it finds spent.
    async fn survey(&self, inputs: &Current) -> Result<Ledger, Failure> {
        let (api, namespace) = (inputs.cluster.until(self.deadline), &self.options.ipam.namespace);
        // In this order: a claim's Node is older than the claim, so if it is missing it is gone.
        let claims = api.claims(namespace).await?;
        let (ledger, spent) = Ledger::new(claims, api.all_nodes(Holder::from).await?);
        if !self.request.dry_run {
            for claims in spent.chunks(RELEASES) {
                try_join_all(Vec::from_iter(
                    claims.iter().map(|claim| api.release(namespace, claim)),
                ))
                .await?;
                claims.iter().for_each(
                    |claim| tracing::info!(range = %claim.range, "released a spent claim"),
                );
            }
        }
        Ok(ledger)
    }
}
