//! The plan for one Node: what it should be, less what it is.

use std::collections::BTreeMap;

use reconciler_config::{Config, Enforce, Facts, Override};
use reconciler_model::{Change, Edit, Entries, Failure, Machine, Node, Step};

use crate::addresses::Search;
use crate::labels::Labels;
use crate::record::{Found, Record};
use crate::rules::Effects;
use crate::scope::provided_ips;
use crate::taints::Taints;
use crate::{facts, provider_id};

/// The API server's limit for the keys and values of an object's annotations.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

/// What to write, and what to report without writing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// What to write. All of it is valid.
    pub edit: Edit,
    /// What differs, and is left because running workloads may depend on it.
    pub drift: Vec<Change>,
    /// Why the Node's record was not believed, if it was not.
    pub warning: Option<String>,
}

/// What a plan depends on besides the config, the Node and the machine.
#[derive(Clone, Copy, Debug, Default)]
pub struct PlanOptions<'a> {
    /// The talosconfig context's `cluster`, used when the config names none.
    pub cluster_name: &'a str,
    /// Whether a config with no rules may remove what rules once set.
    pub prune: bool,
}

/// Plans `node` from the facts of its `machine`, whose identity the caller has checked.
pub fn plan(
    config: &Config,
    node: &Node,
    machine: &Machine,
    options: PlanOptions<'_>,
) -> Result<Plan, Failure> {
    provider_id::check_metadata(config, &machine.platform)?;
    let internal = provided_ips(node)?;
    let platform = facts::for_rules(config, node, machine)?;
    let effects = Effects::of(&config.rules, &Facts::new(&platform, &machine.system))?;
    let ruled_id = effects.fact(Override::ProviderID);
    let new_id = || provider_id::choose(ruled_id, &platform.provider_id);
    let provider_id = node.spec.provider_id.is_empty().then(new_id).transpose()?;

    // No rules at all is more often a forgotten flag than a wish.
    let hands_off = config.rules.is_empty() && !options.prune;
    let found = Found::on(node);
    let trusted = found.trusted();
    let owned = trusted.filter(|_| !hands_off);
    // Nothing runs on a Node before its release, so there is nothing to disturb.
    let enforces = |what| node.is_uninitialized() || config.reconciler.enforce.contains(&what);

    let cluster_name = config.global.cluster_name.as_deref().filter(|name| !name.is_empty());
    let mut labels = Labels::new(node, &effects, owned, trusted.filter(|_| hands_off));
    labels.add_facts(&platform, cluster_name.unwrap_or(options.cluster_name))?;
    labels.add_topology(&platform, enforces(Enforce::Topology))?;
    let taints = Taints::new(node, &effects, owned, enforces(Enforce::Taints));
    let ruled_annotations = effects.annotations();
    let stale = owned.into_iter().flat_map(|record| &record.annotations);
    let mut annotations: Entries = stale.map(|key| (key.clone(), None)).collect();
    annotations
        .extend(ruled_annotations.iter().map(|(key, value)| (key.clone(), Some(value.clone()))));

    if !hands_off && !matches!(found, Found::Newer(_)) {
        let mut record = Record {
            labels: labels.owned,
            topology: labels.owned_topology,
            annotations: ruled_annotations.keys().cloned().collect(),
            taints: taints.owned,
            others_taints: taints.others,
            ..Record::default()
        };
        // What a released Node has with no record to speak for it is taken for upstream's work.
        let is_new = node.is_uninitialized() && matches!(found, Found::Nothing);
        if let Some(earlier) = trusted.or(is_new.then_some(&Record::default())) {
            record.leave_to_others(node, earlier, &effects.labels(), &ruled_annotations);
        }
        record.write(&mut labels.wanted, &mut annotations);
    }
    let annotations = differing(annotations, &node.metadata.annotations);
    check_size(&annotations, node)?;

    let search = Search::new(config, machine, &internal).with_discovery(effects.discovery);
    let addresses = search.addresses(node.name());
    let edit = Edit {
        labels: differing(labels.wanted, &node.metadata.labels),
        annotations,
        addresses: (addresses != node.status.addresses).then_some(addresses),
        provider_id,
        pod_cidrs: None,
        taints: (taints.written != node.spec.taints).then_some(taints.written),
        // Were the record to forget a taint first, a crash would leave it with no owner.
        metadata_with_taints: taints.removes_owned,
    };
    let drifted = Edit { labels: labels.drifted, taints: taints.drifted, ..Edit::default() };
    let drift =
        provider_id::drift(ruled_id, node).into_iter().chain(drifted.changes(node)).collect();
    Ok(Plan { edit, drift, warning: found.warning() })
}

fn differing(mut wanted: Entries, held: &BTreeMap<String, String>) -> Entries {
    wanted.retain(|key, value| held.get(key) != value.as_ref());
    wanted
}

fn check_size(changed: &Entries, node: &Node) -> Result<(), Failure> {
    let kept = node.metadata.annotations.iter().filter(|(key, _)| !changed.contains_key(*key));
    let set = changed.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
    let bytes: usize = kept.chain(set).map(|(key, value)| key.len() + value.len()).sum();
    if bytes <= MAX_ANNOTATION_BYTES {
        return Ok(());
    }
    Err(Failure::lasting(
        Step::Transform,
        format!("the Node's annotations would take {bytes} bytes, and Kubernetes allows 256 KiB"),
        "shorten those that the rules set, or remove others",
    ))
}

#[cfg(test)]
mod tests {
    use reconciler_model::keys;

    use super::*;
    use crate::fixtures::{machine, node, planned};

    #[test]
    fn a_late_cloud_is_waited_for_even_by_a_node_that_has_its_id() {
        let mut node = node("10.0.0.1");
        node.spec.provider_id = "hcloud://1".into();
        let failure = planned("", &node, &machine("hcloud", &[])).unwrap_err();
        assert!(failure.is_retryable() && failure.cause.contains("hcloud"), "{failure}");
    }

    #[test]
    fn waiting_can_be_turned_off() {
        let plan = planned(
            "reconciler: {waitForMetadata: false}",
            &node("10.0.0.1"),
            &machine("hcloud", &[]),
        );
        assert_eq!(plan.unwrap().edit.provider_id.unwrap(), "talos://hcloud/10.0.0.1");
    }

    #[test]
    fn a_zone_is_overwritten_only_before_release() {
        let (mut node, mut machine) = (node("10.0.0.1"), machine("nocloud", &[]));
        node.metadata.labels.insert(keys::ZONE[0].into(), "old".into());
        machine.platform.zone = "new".into();
        let zones =
            |plan: &Plan| keys::ZONE.map(|key| plan.edit.labels.get(key).cloned().flatten());

        let before = planned("", &node, &machine).unwrap();
        assert_eq!(zones(&before), [Some("new".into()), Some("new".into())]);
        assert_eq!(before.drift, []);

        node.spec.taints.clear();
        let after = planned("", &node, &machine).unwrap();
        assert_eq!(zones(&after), [None, Some("old".into())]);
        assert_eq!(after.drift[0].field, "metadata.labels[topology.kubernetes.io/zone]");
    }

    #[test]
    fn a_fact_that_is_no_label_value_fails_the_plan() {
        let mut machine = machine("nocloud", &[]);
        machine.platform.zone = "Rack 1".into();
        assert!(planned("", &node("10.0.0.1"), &machine).unwrap_err().cause.contains("\"Rack 1\""));
    }
}
