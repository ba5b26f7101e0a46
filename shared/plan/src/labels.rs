//! A Node's labels: those from its machine's facts, and over them the rules'.

use std::collections::{BTreeMap, BTreeSet};

use reconciler_config::Override;
use reconciler_model::names::{check_value, quoted};
use reconciler_model::{Entries, Failure, Node, Platform, Step, keys};

use crate::record::Record;
use crate::rules::{self, Effects, Setting};

/// The labels of one Node, as they are worked out.
pub(crate) struct Labels<'a> {
    node: &'a Node,
    effects: &'a Effects<'a>,
    /// The record whose stale keys are to go.
    record: Option<&'a Record>,
    /// The keys in which facts have no say.
    ruled: BTreeSet<String>,
    /// What the Node is to have, whether or not it has it already.
    pub(crate) wanted: Entries,
    /// What it would be given if topology were enforced.
    pub(crate) drifted: Entries,
    /// For [`Record::labels`].
    pub(crate) owned: BTreeSet<String>,
    /// For [`Record::topology`].
    pub(crate) owned_topology: BTreeSet<String>,
}

impl<'a> Labels<'a> {
    /// The rules' labels, less those in `record` that no rule sets now. Those in `frozen` stay as they are.
    pub(crate) fn new(
        node: &'a Node,
        effects: &'a Effects<'a>,
        record: Option<&'a Record>,
        frozen: Option<&Record>,
    ) -> Self {
        let set: BTreeMap<_, _> = effects.labels();
        let owned: BTreeSet<_> = set.keys().cloned().collect();
        let frozen =
            frozen.into_iter().flat_map(|record| record.labels.iter().chain(&record.topology));
        let stale =
            record.into_iter().flat_map(|record| &record.labels).map(|key| (key.clone(), None));
        Self {
            node,
            effects,
            record,
            ruled: frozen.chain(&owned).cloned().collect(),
            wanted: stale.chain(set.into_iter().map(|(key, value)| (key, Some(value)))).collect(),
            drifted: Entries::new(),
            owned,
            owned_topology: BTreeSet::new(),
        }
    }

    /// Adds the labels that are always kept true.
    pub(crate) fn add_facts(
        &mut self,
        platform: &Platform,
        cluster_name: &str,
    ) -> Result<(), Failure> {
        let ruled_spot = self.effects.fact(Override::Spot).map(|spot| spot.value == "true");
        if ruled_spot == Some(true) {
            self.owned.insert(keys::LIFECYCLE.into());
        }
        for (key, value) in [
            (keys::PLATFORM, platform.platform.as_str()),
            (keys::LIFECYCLE, if ruled_spot.unwrap_or(platform.spot) { "spot" } else { "" }),
            (keys::CLUSTER_NAME, cluster_name),
        ] {
            if !value.is_empty() && !self.ruled.contains(key) {
                check(key, value, None)?;
                self.wanted.insert(key.into(), Some(value.into()));
            }
        }
        Ok(())
    }

    /// Adds region, zone and instance type. Volumes and pods are placed by these, so a value that
    /// the Node has is changed only if `enforced`.
    pub(crate) fn add_topology(
        &mut self,
        platform: &Platform,
        enforced: bool,
    ) -> Result<(), Failure> {
        for (spellings, name, fact) in [
            (keys::REGION, Override::Region, &platform.region),
            (keys::ZONE, Override::Zone, &platform.zone),
            (keys::INSTANCE_TYPE, Override::InstanceType, &platform.instance_type),
        ] {
            let setting = self.effects.fact(name);
            let fact = Some(setting.map_or(fact, |it| &it.value)).filter(|fact| !fact.is_empty());
            self.add_spellings(spellings, fact, setting, enforced)?;
        }
        Ok(())
    }

    fn add_spellings(
        &mut self,
        spellings: [&str; 2],
        fact: Option<&String>,
        setting: Option<&Setting<'_>>,
        enforced: bool,
    ) -> Result<(), Failure> {
        let open: Vec<_> = spellings.into_iter().filter(|key| !self.ruled.contains(*key)).collect();
        // A label that a rule has just given up is as good as gone.
        let held = |key: &&str| {
            self.node.metadata.labels.get(*key).filter(|_| !self.wanted.contains_key(*key))
        };
        let held: Vec<_> = open.iter().map(held).collect();
        // A missing spelling follows the other one, so that the two never disagree.
        let other = held.iter().flatten().next().copied();
        for (key, held) in open.into_iter().zip(held.iter().copied()) {
            let was_ours = self.record.is_some_and(|record| record.topology.contains(key));
            if fact.is_none() && !was_ours {
                continue;
            }
            let value = if enforced { fact } else { held.or(fact.and(other)).or(fact) };
            if let Some(value) = value.filter(|value| Some(*value) != held) {
                check(key, value, setting)?;
            }
            self.wanted.insert(key.into(), value.cloned());
            if held.is_some() && value != fact {
                self.drifted.insert(key.into(), fact.cloned());
            }
            let is_ours = if value == fact { setting.is_some() } else { was_ours };
            self.owned_topology.extend((is_ours && value.is_some()).then(|| key.into()));
        }
        Ok(())
    }
}

/// Refuses a fact, or the `setting` that replaced it, that the API server would refuse as a label.
fn check(key: &str, value: &str, setting: Option<&Setting<'_>>) -> Result<(), Failure> {
    check_value(value).map_err(|why| {
        let cause = format!("{} is not a valid value for the label {key}: {why}", quoted(value));
        match setting {
            Some(setting) => rules::failure(setting.blame(&cause)),
            None => Failure::lasting(
                Step::Plan,
                cause,
                "correct it at its source, or replace it in the config",
            ),
        }
    })
}

#[cfg(test)]
mod tests {
    use reconciler_model::Machine;

    use super::*;
    use crate::fixtures::{machine, node, planned, settled};

    const NO_RULE_MATCHES: &str = "transformations: [{}]";
    const ENFORCING: &str = "{transformations: [{}], reconciler: {enforce: [topology]}}";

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
        let (new, machine) = (node("10.0.0.1"), in_zone("a"));
        let ruled = settled(&yaml, &new, &machine);
        assert_eq!(zones(&ruled), [Some("own"), Some("a")]);
        assert_eq!(ruled.metadata.labels[keys::PLATFORM], "own");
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
            assert_eq!(Vec::from_iter(plan.drift.iter().map(|it| it.to.as_deref())), [fact; 2]);
            assert_eq!(zones(&settled(ENFORCING, &ruled, &machine)), [fact; 2]);
        }
    }

    #[test]
    fn a_zone_set_by_hand_stays_where_there_is_no_fact() {
        let mut node = settled("", &node("10.0.0.1"), &in_zone(""));
        node.metadata.labels.insert(keys::ZONE[0].into(), "theirs".into());
        assert_eq!(settled(ENFORCING, &node, &in_zone("")), node);
    }
}
