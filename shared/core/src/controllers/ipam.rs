//! `node-ipam-controller` allocates pod CIDRs in three steps: choose a range, claim it, and read again
//! to verify the claim. [`Ledger`] explains why that is safe.
//!
//! A process has one allocator. Its Nodes choose from one ledger, so they never collide with each
//! other. All Nodes that claim while one read is running share the next read.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::{OptionFuture, try_join_all};
use ipnet::IpNet;
use reconciler_cluster::{ClaimCache, NodeCache};
use reconciler_model::{Claim, Failure, Network, Node, Retry, Step};
use reconciler_plan::ipam::{self, Holder, Ledger, Pool, Start, capacity_warning, pools};
use reconciler_plan::{Plan, runs_talos};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

use crate::Pass;

/// How many stale claims are deleted at once.
const MAX_RELEASES: usize = 16;
/// For how long after a lost claim another process is taken to be allocating too.
const CONTENTION_TIME: Duration = Duration::from_mins(1);

/// Claims ranges for `node`, and adds them to `plan`. They can depend on its new addresses.
pub(crate) async fn allocate(pass: &Pass<'_>, node: &Node, plan: &mut Plan) -> Result<(), Failure> {
    let flags = &pass.settings().ipam;
    let machine = match flags.allocator {
        ipam::Allocator::CloudAllocator if runs_talos(node) => Some(pass.machine(node).await?),
        _ => None,
    };
    let talos = if flags.needs_talos() { pass.network().await? } else { Network::default() };
    let (settings, network) = flags.complete(&talos)?;
    let addresses = plan.edit.addresses.as_deref().unwrap_or(&node.status.addresses);
    let machine = machine.as_deref().map(|machine| (machine, addresses));
    let pools = pools(pass.config(), &settings, &network, machine)?;

    let ranges = pass.context.caches.pod_cidrs.allocate(pass, node, &pools).await?;
    plan.warnings.extend(node.status.max_pods.and_then(|max| capacity_warning(&ranges, max)));
    plan.edit.pod_cidrs = Some(ranges);
    Ok(())
}

#[derive(Default)]
pub(crate) struct Allocator {
    cache: Mutex<Option<AllocationCache>>,
    /// The Nodes that have chosen a range and not yet verified it, by uid.
    claiming: parking_lot::Mutex<HashMap<String, Claiming>>,
    last_lost_claim: parking_lot::Mutex<Option<Instant>>,
}

struct AllocationCache {
    ledger: Ledger,
    claims: ClaimCache,
    nodes: NodeCache<Holder>,
    began: Instant,
    /// Whether the Nodes were listed, which shows which claims are stale.
    is_listed: bool,
}

struct Claiming {
    ranges: Vec<IpNet>,
    /// The `resourceVersion` that a watch of the Nodes must reach. If it is unknown, they are listed.
    node_version: Option<u64>,
    /// The `resourceVersion` that a watch of the claims must reach. It is 0 until this Node has
    /// claimed. If it is unknown, they are listed.
    claim_version: Option<u64>,
}

type Locked<'a> = MutexGuard<'a, Option<AllocationCache>>;

impl Allocator {
    /// The ranges for `node`, claimed and safe to write.
    async fn allocate(
        &self,
        pass: &Pass<'_>,
        node: &Node,
        pools: &[Pool],
    ) -> Result<Vec<IpNet>, Failure> {
        let uid = node.metadata.uid.as_str();
        let ranges = self.choose(pass, node, pools).await?;
        scopeguard::defer! { self.claiming.lock().remove(uid); }
        if pass.context.dry_run {
            return Ok(ranges);
        }
        let namespace = &pass.settings().ipam.namespace;
        let mut versions = Vec::new();
        for range in &ranges {
            versions.push(pass.writer(Step::Allocate).await?.claim(namespace, *range, node).await?);
        }
        let version = latest(versions);
        self.claiming.lock().entry(uid.to_owned()).and_modify(|own| own.claim_version = version);

        let claimed = Instant::now();
        let mut locked = self.lock(pass).await?;
        let cache = match locked.take() {
            Some(cache) if cache.began > claimed => cache,
            stale => self.read(pass, stale).await?,
        };
        let cache = locked.insert(cache);
        if ranges.iter().all(|range| cache.ledger.is_exclusive(uid, *range)) {
            return Ok(ranges);
        }
        // After a restore of etcd the versions go backwards, and no watch finds a new claim.
        let is_seen = |range: &IpNet| cache.claims.values().any(|claim| claim.range == *range);
        if !ranges.iter().all(is_seen) {
            *locked = None;
        }
        *self.last_lost_claim.lock() = Some(Instant::now());
        let cause = format!("another Node was quicker to claim {ranges:?}");
        Err(Failure::transient(Step::Allocate, cause, "try again").retried(Retry::Conflict))
    }

    pub(crate) async fn release_stale_claims(&self, pass: &Pass<'_>) -> Result<(), Failure> {
        let mut locked = self.lock(pass).await?;
        *locked = Some(self.read(pass, None).await?);
        Ok(())
    }

    /// Chooses candidate ranges, and notes them in `claiming`. A stale ledger is good enough, because
    /// every claim is verified afterwards.
    async fn choose(
        &self,
        pass: &Pass<'_>,
        node: &Node,
        pools: &[Pool],
    ) -> Result<Vec<IpNet>, Failure> {
        let uid = node.metadata.uid.as_str();
        let dry_run = pass.context.dry_run;
        // Two processes that both take the lowest free range would collide for every Node.
        let is_contended =
            self.last_lost_claim.lock().is_some_and(|time| time.elapsed() < CONTENTION_TIME);
        let start = if is_contended { Start::Scattered } else { Start::Lowest };
        let mut locked = self.lock(pass).await?;
        // A dry run keeps its first ledger, which remembers what it would have given out.
        locked.take_if(|cache| !dry_run && !cache.nodes.is_recent());
        // A watch is guaranteed to catch up only to this Node's last change. In a sweep that may be
        // long ago, so list again instead.
        locked.take_if(|cache| !dry_run && pass.is_sweep && cache.began < pass.since);
        let ranges = loop {
            let cache = match locked.take() {
                Some(cache) => cache,
                None => self.read(pass, None).await?,
            };
            let cache = locked.insert(cache);
            cache.ledger.add(node.clone().into());
            let is_current = dry_run || (cache.is_listed && cache.began >= pass.since);
            match cache.ledger.choose(uid, pools, start) {
                // The pool may only look full, because of claims that have become stale since.
                Err(failure) if failure.retry != Retry::Conflict && !is_current => *locked = None,
                result => break result?,
            }
        };
        let node_version = node.metadata.version();
        let claiming = Claiming { ranges: ranges.clone(), node_version, claim_version: Some(0) };
        self.claiming.lock().insert(uid.to_owned(), claiming);
        Ok(ranges)
    }

    async fn lock(&self, pass: &Pass<'_>) -> Result<Locked<'_>, Failure> {
        pass.wait_for_turn(Step::Allocate, pass.deadline, self.cache.lock()).await
    }

    /// Reads the claims, and then the Nodes: by a watch from `stale` if that works, else by a list.
    async fn read(
        &self,
        pass: &Pass<'_>,
        stale: Option<AllocationCache>,
    ) -> Result<AllocationCache, Failure> {
        let api = pass.lister();
        let began = Instant::now();
        let claim_version = latest(self.claiming.lock().values().map(|node| node.claim_version));
        let node_version = latest(self.claiming.lock().values().map(|node| node.node_version));
        let (claims, nodes) = stale.map(|cache| (cache.claims, cache.nodes)).unzip();

        // A watch that has reached our claims has passed every earlier one.
        let watch = claims.map(|claims| claims.catch_up(api, claim_version, false));
        let mut claims = match OptionFuture::from(watch).await.flatten() {
            Some(claims) => claims,
            None => api.claims(&pass.settings().ipam.namespace).await?,
        };
        let all_claims = claims.values().cloned().collect();

        let watch = nodes.map(|nodes| nodes.catch_up(api, node_version, true));
        let watched = OptionFuture::from(watch).await.flatten();
        let is_listed = watched.is_none();
        let (mut ledger, nodes) = match watched {
            // A watch may lag, so a claim is not stale just because its Node is missing here.
            Some(nodes) => (Ledger::keeping(all_claims, nodes.values().cloned().collect()), nodes),
            None => {
                // A Node is created before its claim, so a Node that is missing from this list has
                // been deleted.
                let nodes = api.node_cache::<Holder>().await?;
                let (ledger, stale) = Ledger::new(all_claims, nodes.values().cloned().collect());
                release(pass, &stale).await?;
                stale.iter().for_each(|claim| claims.remove(&claim.uid));
                (ledger, nodes)
            }
        };
        ledger.reserve(self.claiming.lock().values().flat_map(|node| node.ranges.iter().copied()));
        Ok(AllocationCache { ledger, claims, nodes, began, is_listed })
    }
}

/// The highest of `versions`, if all of them are known.
fn latest(versions: impl IntoIterator<Item = Option<u64>>) -> Option<u64> {
    versions.into_iter().try_fold(0, |latest, version| Some(version?.max(latest)))
}

async fn release(pass: &Pass<'_>, stale: &[Claim]) -> Result<(), Failure> {
    if pass.context.dry_run {
        return Ok(());
    }
    let namespace = &pass.settings().ipam.namespace;
    for claims in stale.chunks(MAX_RELEASES) {
        let releases = Vec::from_iter(claims.iter().map(|claim| async move {
            pass.writer(Step::Allocate).await?.release(namespace, claim).await?;
            tracing::info!(range = %claim.range, "released a stale claim");
            Ok::<_, Failure>(())
        }));
        try_join_all(releases).await?;
    }
    Ok(())
}
