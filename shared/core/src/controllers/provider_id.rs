//! Keeps two machines from getting one providerID. A cloud's IDs are unique, so they cost nothing.
//!
//! The fallback is made from an address that its Node has from the start. Of two Nodes with one
//! address, at least the later sees the other in a list, and takes a unique form. Any other ID shows
//! only once the machine is read. So a Node claims it in an annotation with its first write, and
//! gets it with its last write only if no other Node holds or claims it in between.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::future::try_join_all;
use reconciler_cluster::NodeCache;
use reconciler_model::names::quoted;
use reconciler_model::{Edit, Failure, Machine, Node, Retry, Step, keys};
use reconciler_plan::holders::{self, Holder, id_of};
use reconciler_plan::{IdSource, Plan};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::Pass;

/// A burst shares one list of Nodes, and short watches keep it current.
#[derive(Default)]
pub(crate) struct Holders {
    cache: Mutex<Option<(NodeCache<Holder>, Instant)>>,
    /// The latest `resourceVersion` that a pass waits for, so that one watch serves them all.
    wanted_version: AtomicU64,
    /// The Nodes with the claims that a dry run would have made, earliest first.
    planned: parking_lot::Mutex<Vec<Holder>>,
}

pub struct Claim {
    id: String,
    /// The uids of the Nodes that have the ID and do not stand in the way.
    left_over: Vec<String>,
}

/// Changes the ID in `plan` if it is a fallback that is taken, and fails if it is another that is.
pub(super) async fn make_unique(
    pass: &Pass<'_>,
    node: &Node,
    machine: &Machine,
    plan: &mut Plan,
) -> Result<Option<Claim>, Failure> {
    match (&mut plan.edit.provider_id, plan.id_source) {
        (None, _) | (_, IdSource::Cloud) => Ok(None),
        (Some(id), IdSource::Fallback) => {
            *id = Box::pin(unique_fallback(pass, node, machine, id)).await?;
            Ok(None)
        }
        (Some(id), IdSource::Other) => Box::pin(claim(pass, node, machine, id)).await.map(Some),
    }
}

/// A machine that is off may return with another address, so only a renamed one shares an ID.
async fn unique_fallback(
    pass: &Pass<'_>,
    node: &Node,
    machine: &Machine,
    plain: &str,
) -> Result<String, Failure> {
    let shares = |other: &Node| holders::shares_fallback(other, plain);
    let others = other_nodes(pass, node, &node.metadata.resource_version, shares).await?;
    let mut is_taken = false;
    for other in &others {
        let is_renamed = holders::looks_like_same_machine(other, node, machine)
            && !answers_elsewhere(pass, other, machine).await?;
        let held = &other.spec.provider_id;
        if is_renamed && !held.is_empty() && held != plain {
            return Ok(held.clone());
        }
        is_taken |= !is_renamed;
    }
    Ok(if is_taken { holders::unique_form(plain, node, &others) } else { plain.into() })
}

async fn claim(
    pass: &Pass<'_>,
    node: &Node,
    machine: &Machine,
    id: &str,
) -> Result<Claim, Failure> {
    let version = &node.metadata.resource_version;
    let mut others = other_nodes(pass, node, version, |other| id_of(other) == Some(id)).await?;
    if pass.context.dry_run {
        others.extend(pass.context.caches.provider_ids.plan_claim(node, id));
    }
    let is_live = async |other: &Node| {
        let kubelet_runs = other.status.is_ready && !other.is_unreachable();
        // The Node of a renamed machine stays Ready for a while.
        let is_another = kubelet_runs && !holders::looks_like_same_machine(other, node, machine);
        Ok::<_, Failure>(is_another || answers_elsewhere(pass, other, machine).await?)
    };
    let are_live = try_join_all(Vec::from_iter(others.iter().map(is_live))).await?;
    let Some((rival, _)) = others.iter().zip(are_live).find(|(_, is_live)| *is_live) else {
        let left_over = others.into_iter().map(|other| other.metadata.uid).collect();
        return Ok(Claim { id: id.into(), left_over });
    };
    // If both Nodes have claimed the ID, the one that tries again first gets it.
    if node.metadata.annotations.contains_key(keys::PROVIDER_ID_CLAIM) && !pass.context.dry_run {
        let annotations = [(keys::PROVIDER_ID_CLAIM.into(), None)].into();
        let withdrawal = Edit { annotations, ..Edit::default() };
        pass.writer(Step::WriteStatus).await?.write_node(node.name(), version, &withdrawal).await?;
    }
    Err(taken(id, rival))
}

impl Holders {
    /// Notes a dry run's claim, and returns the Nodes that claimed `id` earlier.
    fn plan_claim(&self, node: &Node, id: &str) -> Vec<Node> {
        let mut planned = self.planned.lock();
        let rivals = || planned.iter().map(Holder::node).filter(|other| id_of(other) == Some(id));
        let is_other = |other: &&Node| other.metadata.uid != node.metadata.uid;
        let earlier = rivals().take_while(is_other).cloned().collect();
        if rivals().all(|other| is_other(&other)) {
            let mut claiming = node.clone();
            claiming.metadata.annotations.insert(keys::PROVIDER_ID_CLAIM.into(), id.into());
            planned.push(claiming.into());
        }
        earlier
    }
}

impl Claim {
    pub(crate) fn add_to(&self, first: &mut Edit, last: &mut Edit) {
        first.annotations.insert(keys::PROVIDER_ID_CLAIM.into(), Some(self.id.clone()));
        last.annotations.insert(keys::PROVIDER_ID_CLAIM.into(), None);
    }

    /// Of two Nodes that claim one ID, at least the later sees the other's claim here. `version` is
    /// that of the write that made ours.
    pub(crate) async fn verify(
        self,
        pass: &Pass<'_>,
        node: &Node,
        version: &str,
    ) -> Result<(), Failure> {
        let others =
            other_nodes(pass, node, version, |other| id_of(other) == Some(&self.id)).await?;
        match others.iter().find(|other| !self.left_over.contains(&other.metadata.uid)) {
            Some(rival) => Err(taken(&self.id, rival).retried(Retry::Conflict)),
            None => Ok(()),
        }
    }
}

fn taken(id: &str, rival: &Node) -> Failure {
    Failure::transient(
        Step::Plan,
        format!(
            "the providerID {} is that of the Node {}, on another machine",
            quoted(id),
            rival.name()
        ),
        "correct the rule or the metadata that gives both machines one ID; if the other machine is \
         gone, delete its Node",
    )
}

/// Whether the machine of `other` answers as that Node, at an address that is not `machine`'s.
async fn answers_elsewhere(
    pass: &Pass<'_>,
    other: &Node,
    machine: &Machine,
) -> Result<bool, Failure> {
    let addresses = holders::addresses_apart_from(other, machine);
    if addresses.is_empty() {
        return Ok(false);
    }
    let identity = pass.config().reconciler.identity;
    match pass.read_machine(other, &addresses, identity).await {
        Ok(_) => Ok(true),
        Err(failure) if failure.step == Step::CheckIdentity && !failure.is_retryable() => Ok(false),
        Err(failure) => pass.is_machine_unreachable(&failure).await.then_some(false).ok_or(failure),
    }
}

/// The Nodes other than `node` that match, as of `version` or later.
async fn other_nodes(
    pass: &Pass<'_>,
    node: &Node,
    version: &str,
    matches: impl Fn(&Node) -> bool,
) -> Result<Vec<Node>, Failure> {
    let holders = &pass.context.caches.provider_ids;
    let asked = Instant::now();
    let version = version.parse::<u64>().ok();
    holders.wanted_version.fetch_max(version.unwrap_or_default(), Relaxed);
    let mut locked = pass.wait_for_turn(Step::List, pass.deadline, holders.cache.lock()).await?;
    let (cache, _) = match locked.take() {
        // An update that began after we asked is current. So is one that has seen our write.
        Some((cache, began))
            if began > asked || (began >= pass.since && cache.has_version(version)) =>
        {
            locked.insert((cache, began))
        }
        stale => {
            let began = Instant::now();
            let wanted = version.map(|_| holders.wanted_version.load(Relaxed));
            let stale = stale.map(|(cache, _)| cache);
            locked.insert((pass.lister().update_node_cache(stale, wanted).await?, began))
        }
    };
    let matching = cache.values().map(Holder::node).filter(|other| matches(other));
    Ok(matching.filter(|other| other.metadata.uid != node.metadata.uid).cloned().collect())
}
