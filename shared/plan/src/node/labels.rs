//! Plans a Node's labels. A rule's label wins over a label from the machine's facts.

use std::collections::{BTreeMap, BTreeSet};

use reconciler_config::{OutputTarget, Override};
use reconciler_model::{Entries, Node, keys};

use crate::node::facts::{Checked, Topology};
use crate::node::record::Record;
use crate::node::rules::Effects;

const SPOT: &str = "spot";

pub(crate) struct Labels<'a> {
    node: &'a Node,
    /// The ownership record. Its keys are removed if no rule sets them any more.
    record: Option<&'a Record>,
    /// The keys that rules control, which facts must not change.
    ruled: BTreeSet<String>,
    /// The labels that the Node should have, including those that it has already.
    pub(crate) wanted: Entries,
    /// The labels that would be written if topology were enforced.
    pub(crate) drifted: Entries,
    /// For [`Record::labels`].
    pub(crate) owned: BTreeSet<String>,
    /// For [`Record::topology`].
    pub(crate) owned_topology: BTreeSet<String>,
}

impl<'a> Labels<'a> {
    /// Starts with the rules' labels, and removes the labels in `record` that no rule sets any
    /// more. The labels in `frozen` stay as they are.
    pub(crate) fn new(
        node: &'a Node,
        effects: &Effects<'_>,
        record: Option<&'a Record>,
        frozen: Option<&Record>,
    ) -> Self {
        let set: BTreeMap<_, _> = effects.values(OutputTarget::Label);
        let recorded = record.into_iter().flat_map(|record| &record.labels);
        let undecided = recorded.filter(|key| effects.is_undecided(OutputTarget::Label, key));
        let owned: BTreeSet<_> = set.keys().chain(undecided).cloned().collect();
        let frozen =
            frozen.into_iter().flat_map(|record| record.labels.iter().chain(&record.topology));
        let stale = (record.into_iter().flat_map(|record| &record.labels))
            .filter(|key| !keys::KUBELET_LABELS.contains(&key.as_str()) && !owned.contains(*key))
            .map(|key| (key.clone(), None));
        let mut wanted: Entries = stale.collect();
        wanted.extend(set.into_iter().map(|(key, value)| (key, Some(value))));
        Self {
            node,
            record,
            ruled: frozen.chain(&owned).cloned().collect(),
            wanted,
            drifted: Entries::new(),
            owned,
            owned_topology: BTreeSet::new(),
        }
    }

    /// Adds the labels that are always kept up to date.
    pub(crate) fn add_facts(&mut self, facts: &Checked<'_>) {
        let is_spot = facts.spot == Some(true);
        if is_spot && facts.effects.fact(Override::Spot).is_some() {
            self.owned.insert(keys::LIFECYCLE.into());
        }
        for (key, value) in [
            (keys::PLATFORM, facts.platform.as_str()),
            (keys::LIFECYCLE, if is_spot { SPOT } else { "" }),
            (keys::CLUSTER_NAME, facts.cluster_name.as_str()),
        ] {
            if !value.is_empty() && !self.ruled.contains(key) {
                self.wanted.insert(key.into(), Some(value.into()));
            }
        }
        // The label makes a Node deletable, so we remove it even if somebody else set it.
        let says_spot = self.planned(keys::LIFECYCLE).is_some_and(|value| value == SPOT);
        if says_spot && facts.spot == Some(false) && !self.ruled.contains(keys::LIFECYCLE) {
            self.wanted.insert(keys::LIFECYCLE.into(), None);
        }
    }

    /// Adds a region, zone or instance type. Volumes and pods are placed by these, so a value that
    /// the Node has is changed only if `enforced`.
    pub(crate) fn add_topology(&mut self, topology: &Topology, enforced: bool) {
        let spellings = topology.keys;
        let fact = Some(&topology.value).filter(|value| !value.is_empty());
        let open: Vec<_> = spellings.into_iter().filter(|key| !self.ruled.contains(*key)).collect();
        // A label that a rule no longer sets is about to be removed, so it does not count.
        let held = |key: &&str| {
            self.node.metadata.labels.get(*key).filter(|_| !self.wanted.contains_key(*key))
        };
        let held: Vec<_> = open.iter().map(held).collect();
        // If the stable or the beta label is missing, it copies the other, so the two agree.
        let other = held.iter().flatten().next().copied();
        for (key, held) in open.into_iter().zip(held.iter().copied()) {
            let was_ours = self.record.is_some_and(|record| record.topology.contains(key));
            if fact.is_none() && !was_ours {
                continue;
            }
            let value = if enforced { fact } else { held.or(fact.and(other)).or(fact) };
            self.wanted.insert(key.into(), value.cloned());
            if held.is_some() && value != fact {
                self.drifted.insert(key.into(), fact.cloned());
            }
            let is_ours = if value == fact { topology.is_from_rule } else { was_ours };
            self.owned_topology.extend((is_ours && value.is_some()).then(|| key.into()));
        }
        self.copy_beta_label(spellings);
    }

    /// Drops the labels that Talos owns from the plan, and returns their keys.
    pub(crate) fn leave_to_talos(&mut self, owns: impl Fn(&str) -> bool) -> BTreeSet<String> {
        let left: Entries = self.wanted.extract_if(.., |key, _| owns(key)).collect();
        for (key, value) in &left {
            self.owned.remove(key);
            self.owned_topology.remove(key);
            self.drifted.entry(key.clone()).or_insert_with(|| value.clone());
        }
        left.into_keys().collect()
    }

    /// Gives a missing stable label the beta label's value, as Kubernetes's cloud-provider does.
    fn copy_beta_label(&mut self, [stable, beta]: [&str; 2]) {
        if self.planned(stable).is_some() || self.ruled.contains(stable) {
            return;
        }
        let Some(value) = self.planned(beta).cloned() else { return };
        self.wanted.insert(stable.into(), Some(value));
        // If a rule owns the beta label, it owns the copy too.
        for owned in [&mut self.owned, &mut self.owned_topology] {
            if owned.contains(beta) {
                owned.insert(stable.into());
            }
        }
    }

    /// The value that the Node will have for `key`, as far as that is decided.
    fn planned(&self, key: &str) -> Option<&String> {
        self.wanted.get(key).map_or_else(|| self.node.metadata.labels.get(key), Option::as_ref)
    }
}

#[cfg(test)]
mod tests {
    use reconciler_model::Machine;

    use super::*;
    use crate::fixtures::{machine, node, planned, settled};

    const NO_RULE_MATCHES: &str = "transformations: []";
    const ENFORCING: &str = "{transformations: [], reconciler: {enforce: [topology]}}";

    fn in_zone(zone: &str) -> Machine {
        let mut machine = machine("nocloud", &[]);
        machine.platform.zone = zone.into();
        machine
    }

    fn zones(node: &Node) -> [Option<&str>; 2] {
        keys::ZONE.map(|key| node.metadata.labels.get(key).map(String::as_str))
    }

    #[test]
    fn a_rules_label_wins_over_a_fact_and_gives_way_to_it_again() {
        let yaml = format!(
            "transformations: [labels: {{{}: own, {}: own}}]",
            keys::ZONE[0],
            keys::PLATFORM
        );
        let new = node("10.0.0.1");
        let machine = in_zone("a");
        let ruled = settled(&yaml, &new, &machine);
        assert_eq!(zones(&ruled), [Some("own"), Some("a")]);
        assert_eq!(ruled.metadata.labels.get(keys::PLATFORM).unwrap(), "own");
        assert_eq!(settled(NO_RULE_MATCHES, &ruled, &machine), settled("", &new, &machine));
    }

    #[test]
    fn a_zone_from_a_removed_rule_drifts_until_topology_is_enforced() {
        for fact in [None, Some("a")] {
            let machine = in_zone(fact.unwrap_or_default());
            let ruled = settled(
                "transformations: [platformMetadata: {zone: b}]",
                &node("10.0.0.1"),
                &machine,
            );
            let plan = planned(NO_RULE_MATCHES, &ruled, &machine).unwrap();
            assert!(plan.edit.is_empty());
            assert_eq!(
                Vec::from_iter(plan.drift.iter().map(|change| change.to.as_deref())),
                [fact; 2]
            );
            assert_eq!(zones(&settled(ENFORCING, &ruled, &machine)), [fact; 2]);
        }
    }

    #[test]
    fn a_zone_set_by_hand_stays_where_there_is_no_fact() {
        let mut node = settled("", &node("10.0.0.1"), &in_zone(""));
        node.metadata.labels.insert(keys::ZONE[0].into(), "theirs".into());
        assert_eq!(settled(ENFORCING, &node, &in_zone("")), node);
    }

    #[test]
    fn a_beta_label_is_copied_to_a_missing_stable_one() {
        let mut node = node("10.0.0.1");
        let machine = in_zone("");
        let yaml = format!("transformations: [labels: {{{}: ruled}}]", keys::ZONE[1]);
        let ruled = settled(&yaml, &node, &machine);
        assert_eq!(zones(&ruled), [Some("ruled"); 2]);
        assert_eq!(zones(&settled(NO_RULE_MATCHES, &ruled, &machine)), [None; 2]);

        node.metadata.labels.insert(keys::ZONE[1].into(), "old".into());
        assert_eq!(zones(&settled("", &node, &machine)), [Some("old"); 2]);
        node.metadata.labels.insert(keys::ZONE[0].into(), "new".into());
        assert_eq!(zones(&settled("", &node, &machine)), [Some("new"), Some("old")]);
    }

    #[test]
    fn the_spot_label_goes_when_the_machine_or_a_rule_denies_it() {
        let by_label = format!("transformations: [labels: {{{}: spot}}]", keys::LIFECYCLE);
        let by_fact = |spot| format!("transformations: [platformMetadata: {{spot: {spot}}}]");
        for (yaml, platform, is_spot, held, left) in [
            ("", "nocloud", false, "spot", None),
            (&by_fact(false), "nocloud", true, "spot", None),
            (&by_fact(true), "nocloud", false, "spot", Some("spot")),
            (&by_label, "nocloud", false, "spot", Some("spot")),
            ("", "nocloud", false, "reserved", Some("reserved")),
            ("reconciler: {waitForMetadata: false}", "gcp", false, "spot", Some("spot")),
        ] {
            let mut node = node("10.0.0.1");
            let mut machine = machine(platform, &[]);
            node.metadata.labels.insert(keys::LIFECYCLE.into(), held.into());
            machine.platform.spot = is_spot;
            let labels = settled(yaml, &node, &machine).metadata.labels;
            assert_eq!(labels.get(keys::LIFECYCLE).map(String::as_str), left, "{yaml}");
        }
    }

    #[test]
    fn a_label_of_the_kubelet_outlives_the_rule_that_set_it() {
        // A rule may not set the stable labels for the system and the architecture.
        for key in ["kubernetes.io/hostname", "beta.kubernetes.io/os", "beta.kubernetes.io/arch"] {
            let yaml = format!("transformations: [labels: {{{key}: ruled}}]");
            let ruled = settled(&yaml, &node("10.0.0.1"), &in_zone(""));
            assert_eq!(
                settled(NO_RULE_MATCHES, &ruled, &in_zone("")).metadata.labels.get(key).unwrap(),
                "ruled"
            );
        }
    }
}
