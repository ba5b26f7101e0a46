//! Keeps two machines from getting one providerID. A cloud's IDs are unique, so they cost nothing.
//!
//! The fallback is made from an address, which only one machine has at a time, so it is enough to
//! look at the IDs that Nodes hold. Any other ID may be wanted by two new Nodes at once, in two
//! processes. So a Node claims it in an annotation with its first write, and gets it with its last
//! write only if no other Node holds or claims it in between.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::future::try_join_all;
use reconciler_cluster::NodeCache;
use reconciler_model::names::quoted;
use reconciler_model::{Edit, FactSet, Failure, FailureKind, Machine, Node, Retry, Step, keys};
use reconciler_plan::holders::{self, Holder};
use reconciler_plan::{IdSource, Plan};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::Pass;

/// The Nodes that hold or claim an ID. A burst shares one list, and short watches keep it current.
#[derive(Default)]
pub(crate) struct Holders {
    cache: Mutex<Option<(NodeCache<Holder>, Instant)>>,
    /// The latest `resourceVersion` that a pass waits for, so that one watch serves them all.
    wanted_version: AtomicU64,
    /// What a dry run would have claimed.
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
    let is_related = |id: &str| holders::is_form_of(id, plain);
    let related = holders_of(pass, node, &node.metadata.resource_version, is_related).await?;
    let mut is_taken = false;
    for holder in &related {
        let is_renamed = holders::looks_like_same_machine(holder, node, machine)
            && !answers_elsewhere(pass, holder, machine).await?;
        if is_renamed && holder.spec.provider_id != plain {
            return Ok(holder.spec.provider_id.clone());
        }
        is_taken |= !is_renamed && holder.spec.provider_id == plain;
    }
    Ok(if is_taken { holders::unique_form(plain, node) } else { plain.into() })
}

async fn claim(
    pass: &Pass<'_>,
    node: &Node,
    machine: &Machine,
    id: &str,
) -> Result<Claim, Failure> {
    let version = &node.metadata.resource_version;
    let mut others = holders_of(pass, node, version, |other| other == id).await?;
    if pass.context.dry_run {
        let mut planned = pass.context.caches.provider_ids.planned.lock();
        others.extend(
            planned.iter().filter_map(|holder| holder.other_than(node, |other| other == id)),
        );
        planned.push(Holder::claiming(node, id));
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
        let others = holders_of(pass, node, version, |other| other == self.id).await?;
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
    match pass.read_machine(other, &addresses, identity, FactSet::default()).await {
        Ok(_) => Ok(true),
        Err(failure) if failure.kind == FailureKind::MachineUnreachable => Ok(false),
        Err(failure) if failure.step == Step::CheckIdentity && !failure.is_retryable() => Ok(false),
        Err(failure) => Err(failure),
    }
}

/// The Nodes other than `node` with a matching ID, as of `version` or later.
async fn holders_of(
    pass: &Pass<'_>,
    node: &Node,
    version: &str,
    matches: impl Fn(&str) -> bool,
) -> Result<Vec<Node>, Failure> {
    let holders = &pass.context.caches.provider_ids;
    let asked = Instant::now();
    let version = version.parse::<u64>().ok();
    holders.wanted_version.fetch_max(version.unwrap_or_default(), Relaxed);
    let mut locked = pass.wait_for_turn(Step::List, pass.deadline, holders.cache.lock()).await?;
    let (cache, _) = match locked.take() {
        Some((cache, began))
            if began > asked || began >= pass.since && cache.has_version(version) =>
        {
            locked.insert((cache, began))
        }
        stale => {
            let began = Instant::now();
            let wanted = version.map(|_| holders.wanted_version.load(Relaxed));
            let stale = stale.map(|(cache, _)| cache);
            locked.insert((NodeCache::update(stale, pass.lister(), wanted).await?, began))
        }
    };
    Ok(cache.values().filter_map(|holder| holder.other_than(node, &matches)).collect())
}
