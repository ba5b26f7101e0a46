//! A snapshot of which Node holds or claims which pod CIDR.
//!
//! A range may be written to a Node only if [`Ledger::is_exclusive`] is true in a ledger that was
//! read *after* the claim was created. Creating the claim keeps others from getting the same range.
//! Reading again catches overlapping ranges of another size, because the later of two claims always
//! sees the earlier. So the ledger must have every claim up to the one that is verified, and needs
//! none that is newer.

use std::collections::HashMap;
use std::net::IpAddr;

use ipnet::IpNet;
use reconciler_model::{Claim, Failure, Node, Retry, Step};
use sha2::{Digest, Sha256};

use super::Pool;
use super::pool::overlap;

/// The fields of a Node that a ledger needs.
#[derive(Clone, Debug, Default)]
pub struct Holder {
    uid: String,
    ranges: Vec<IpNet>,
    addresses: Vec<IpAddr>,
}

impl From<Node> for Holder {
    fn from(node: Node) -> Self {
        Self {
            ranges: node.spec.pod_cidrs.iter().filter_map(|range| range.parse().ok()).collect(),
            addresses: node
                .status
                .addresses
                .iter()
                .filter_map(|entry| entry.address.parse().ok())
                .collect(),
            uid: node.metadata.uid,
        }
    }
}

/// The claims and the Nodes' ranges.
#[derive(Clone, Debug)]
pub struct Ledger {
    claims: Vec<Claim>,
    holders: HashMap<String, Holder>,
    /// What this ledger has handed out itself, so that Nodes planned together do not collide.
    proposed: Vec<IpNet>,
}

/// Where in a pool to start looking.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// At the first block, which keeps ranges together.
    #[default]
    Lowest,
    /// At a block derived from the Node's uid. Concurrent instances then pick the same block for
    /// the same Node, and rarely the same block for different Nodes.
    Scattered,
}

impl Ledger {
    /// Makes a ledger, and returns the stale claims. A claim is stale if its Node is gone or holds
    /// another range. Both are permanent, so such a claim is safe to delete.
    ///
    /// `holders` must be every Node, and must have been read after `claims`.
    pub fn new(claims: Vec<Claim>, holders: Vec<Holder>) -> (Self, Vec<Claim>) {
        let holders: HashMap<_, _> =
            holders.into_iter().map(|holder| (holder.uid.clone(), holder)).collect();
        let is_live = |claim: &Claim| {
            let may_hold =
                |holder: &Holder| holder.ranges.is_empty() || holder.ranges.contains(&claim.range);
            claim.owner.as_ref().is_none_or(|owner| holders.get(owner).is_some_and(may_hold))
        };
        let (claims, stale) = claims.into_iter().partition(is_live);
        (Self { claims, holders, proposed: Vec::new() }, stale)
    }

    /// Makes a ledger that treats no claim as stale. Use it when `holders` may be older than
    /// `claims`.
    pub fn keeping(claims: Vec<Claim>, holders: Vec<Holder>) -> Self {
        Self { claims, ..Self::new(Vec::new(), holders).0 }
    }

    /// Adds a Node that has registered since the ledger was read.
    pub fn add(&mut self, holder: Holder) {
        self.holders.entry(holder.uid.clone()).or_insert(holder);
    }

    /// Keeps [`Ledger::choose`] away from `ranges`, which are about to be claimed.
    pub fn reserve(&mut self, ranges: impl IntoIterator<Item = IpNet>) {
        self.proposed.extend(ranges);
    }

    /// A range from each of `pools` for the Node `uid`. It is the one that an earlier attempt has
    /// claimed, if there is one.
    pub fn choose(
        &mut self,
        uid: &str,
        pools: &[Pool],
        start: Start,
    ) -> Result<Vec<IpNet>, Failure> {
        if !self.holders.get(uid).is_some_and(|holder| holder.ranges.is_empty()) {
            let failure = Failure::transient(
                Step::Allocate,
                "the Node changed while it was planned",
                "try again",
            );
            return Err(failure.retried(Retry::Conflict));
        }
        let ranges = pools
            .iter()
            .map(|pool| self.choose_in(uid, pool, start))
            .collect::<Result<Vec<_>, _>>()?;
        self.proposed.extend(&ranges);
        Ok(ranges)
    }

    /// Whether the Node `uid` has the claim on `range`, and nobody else has any part of it.
    pub fn is_exclusive(&self, uid: &str, range: IpNet) -> bool {
        // Ranges are compared first, which saves comparing the uid of every Node in the cluster.
        let is_own = |claim: &Claim| claim.owner.as_deref() == Some(uid);
        let is_rival = |claim: &Claim| overlap(claim.range, range) && !is_own(claim);
        let holds_part = |holder: &Holder| holder.ranges.iter().any(|held| overlap(*held, range));
        self.claims.iter().any(|claim| claim.range == range && is_own(claim))
            && !self.claims.iter().any(is_rival)
            && !self.holders.values().any(|holder| holds_part(holder) && holder.uid != uid)
    }

    fn choose_in(&self, uid: &str, pool: &Pool, start: Start) -> Result<IpNet, Failure> {
        let claimed = self.claims.iter().map(|claim| claim.range);
        let mut own = self.claims.iter().filter(|claim| claim.owner.as_deref() == Some(uid));
        if let Some(claim) =
            own.find(|claim| pool.offers(claim.range) && self.is_exclusive(uid, claim.range))
        {
            return Ok(claim.range);
        }
        let held = || self.holders.values().flat_map(|holder| holder.ranges.iter().copied());
        let neighbours = self
            .holders
            .values()
            .filter(|_| pool.contains_node_ips)
            .flat_map(|holder| &holder.addresses);
        let taken = || held().chain(neighbours.clone().map(|ip| IpNet::from(*ip)));
        let start = match start {
            Start::Lowest => 0,
            Start::Scattered => {
                Sha256::digest(uid).iter().fold(0, |sum, byte| sum << 8 | u128::from(*byte))
            }
        };
        match pool.free_block(taken().chain(claimed).chain(self.proposed.iter().copied()), start) {
            Some(range) => Ok(range),
            None => {
                let mut cause =
                    format!("the pod range {} is full: it has no free /{}", pool.range, pool.size);
                // A kubelet may give its own Node any range at all.
                let is_wide =
                    |range: &IpNet| overlap(*range, pool.range) && range.prefix_len() < pool.size;
                if let Some(wide) = held().filter(is_wide).min_by_key(IpNet::prefix_len) {
                    cause = format!("{cause}, and one Node holds all of {wide}");
                }
                let remedy = "delete Nodes that are gone, or widen the cluster's pod range";
                // A claim that is not yet on its Node may be given up.
                let retry =
                    if pool.free_block(taken(), 0).is_some() { Retry::Later } else { Retry::Never };
                Err(Failure::transient(Step::Allocate, cause, remedy).retried(retry))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn net(text: &str) -> IpNet {
        text.parse().unwrap()
    }

    fn pool(range: &str, size: u8) -> Pool {
        Pool { range: net(range), size, reserved: vec![], contains_node_ips: false }
    }

    fn claim(range: IpNet, owner: &str) -> Claim {
        Claim { range, uid: String::new(), owner: Some(owner.into()) }
    }

    fn holder(uid: &str, ranges: &[&str]) -> Holder {
        Holder {
            uid: uid.into(),
            ranges: ranges.iter().map(|range| net(range)).collect(),
            addresses: vec![],
        }
    }

    #[test]
    fn a_claim_is_spent_only_when_its_node_is_gone_or_holds_another_range() {
        let claims =
            ["waiting", "holding", "moved", "gone"].map(|owner| claim(net("10.0.0.0/24"), owner));
        let foreign = Claim { owner: None, ..claims[0].clone() };
        let holders = vec![
            holder("waiting", &[]),
            holder("holding", &["10.0.0.0/24"]),
            holder("moved", &["10.0.1.0/24"]),
        ];
        assert_eq!(Ledger::new([&claims[..], &[foreign]].concat(), holders).1, claims[2..]);
    }

    #[test]
    fn a_retry_adopts_its_own_claim() {
        let (mut ledger, _) =
            Ledger::new(vec![claim(net("10.0.7.0/24"), "a")], vec![holder("a", &[])]);
        let ranges = ledger.choose("a", &[pool("10.0.0.0/16", 24)], Start::Lowest).unwrap();
        assert_eq!(ranges, [net("10.0.7.0/24")]);
    }

    #[test]
    fn a_full_pool_is_worth_retrying_only_while_a_claim_is_unsettled() {
        let refusal = |other| {
            let (mut ledger, _) =
                Ledger::new(vec![claim(net("10.0.0.0/24"), "b")], vec![holder("a", &[]), other]);
            ledger.choose("a", &[pool("10.0.0.0/24", 24)], Start::Lowest).unwrap_err()
        };
        assert!(refusal(holder("b", &[])).is_retryable());
        assert!(!refusal(holder("b", &["10.0.0.0/24"])).is_retryable());
    }

    /// Where one copy of the function is in the protocol.
    enum Stage {
        Choose,
        Claim(IpNet),
        Verify(IpNet),
        Write(IpNet),
    }

    #[test]
    fn no_interleaving_of_copies_with_different_sizes_gives_an_overlap() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut nodes = Vec::from_iter((0..8).map(|n| holder(&n.to_string(), &[])));
            let mut claims = Vec::<Claim>::new();
            let mut copies = Vec::from_iter((0..6).map(|_| (String::new(), Stage::Choose)));
            let mut given = 0;
            for step in 0..400 {
                let index = random.usize(..copies.len());
                let (mut ledger, spent) = Ledger::new(claims.clone(), nodes.clone());
                claims.retain(|claim| !spent.contains(claim));
                if random.u8(..30) == 0 {
                    nodes[random.usize(..8)] = holder(&format!("again-{step}"), &[]);
                }
                let (uid, stage) = &mut copies[index];
                *stage = match *stage {
                    _ if random.u8(..20) == 0 => Stage::Choose, // killed
                    Stage::Choose => {
                        uid.clone_from(&nodes[random.usize(..8)].uid);
                        let start = if random.bool() { Start::Lowest } else { Start::Scattered };
                        let ranges =
                            ledger.choose(uid, &[pool("10.0.0.0/19", 23 + index as u8 % 3)], start);
                        ranges.map_or(Stage::Choose, |ranges| Stage::Claim(ranges[0]))
                    }
                    Stage::Claim(range) => {
                        if claims.iter().all(|claim| claim.range != range) {
                            claims.push(claim(range, uid));
                        }
                        Stage::Verify(range)
                    }
                    Stage::Verify(range) => {
                        // A watch stops at this copy's claim, and a list has the later ones too.
                        let own = claims.iter().position(|claim| claim.range == range);
                        if let Some(own) = own.filter(|_| random.bool()) {
                            ledger = Ledger::keeping(claims[..=own].to_vec(), nodes.clone());
                        }
                        if ledger.is_exclusive(uid, range) {
                            Stage::Write(range)
                        } else {
                            Stage::Choose
                        }
                    }
                    Stage::Write(range) => {
                        let is_taken = nodes
                            .iter()
                            .flat_map(|node| &node.ranges)
                            .any(|held| overlap(*held, range));
                        if let Some(node) =
                            nodes.iter_mut().find(|node| node.uid == *uid && node.ranges.is_empty())
                        {
                            assert!(!is_taken, "seed {seed} gave {range} twice");
                            node.ranges.push(range);
                            given += 1;
                        }
                        Stage::Choose
                    }
                };
            }
            assert!(given >= 8, "seed {seed} gave only {given} ranges");
        }
    }
}
