//! Plans one Node: the difference between what it should be and what it is.

pub(crate) mod explain;
pub(crate) mod facts;
pub mod holders;
mod labels;
pub(crate) mod provider_id;
mod record;
mod rules;
mod taints;
mod talos_labels;

use reconciler_config::{Config, Enforce, OutputTarget};
use reconciler_model::{Change, Edit, Entries, Failure, Machine, Node, Step, StringMap, keys};

use self::labels::Labels;
use self::provider_id::IdSource;
use self::record::{Record, StoredRecord};
use self::taints::Taints;
use self::talos_labels::TalosLabels;
use crate::net::addresses::Search;
use crate::scope::provided_ips;

/// The API server's limit for the keys and values of an object's annotations.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

/// What to write, and what to report without writing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// What to write. All of it is valid.
    pub edit: Edit,
    /// Differences that are not written, because running workloads may depend on them.
    pub drift: Vec<Change>,
    /// For example that a fact had to be changed before it could be written.
    pub warnings: Vec<String>,
    /// Where the providerID in `edit` comes from.
    pub id_source: IdSource,
    /// The machine's providerID, if the Node has that of an earlier machine with its name.
    pub replaced_provider_id: Option<String>,
}

/// What a plan depends on besides the config, the Node and the machine.
#[derive(Clone, Copy, Debug, Default)]
pub struct PlanOptions<'a> {
    /// The talosconfig context's `cluster`, used when the config names none.
    pub cluster_name: &'a str,
    /// Whether to remove what rules once set even if there is no config.
    pub prune: bool,
}

/// Plans `node` from the facts of its `machine`, whose identity the caller has checked.
pub fn plan(
    config: &Config,
    node: &Node,
    machine: &Machine,
    options: PlanOptions<'_>,
) -> Result<Plan, Failure> {
    let facts = facts::check(config, node, machine, options.cluster_name)?;
    let effects = &facts.effects;

    // No config usually means a forgotten flag, so it removes nothing.
    let hands_off = !config.is_given && !options.prune;
    let found = StoredRecord::on(node);
    let trusted = found.trusted();
    let owned = trusted.filter(|_| !hands_off);
    // Nothing runs on a Node before its release, so there is nothing to disturb.
    let enforces = |what| node.is_uninitialized() || config.reconciler.enforce.contains(&what);

    let mut labels = Labels::new(node, effects, owned, trusted.filter(|_| hands_off));
    labels.add_facts(&facts);
    for topology in &facts.topology {
        labels.add_topology(topology, enforces(Enforce::Topology));
    }
    let talos_labels = TalosLabels::of(node);
    let left_to_talos = labels.leave_to_talos(|key| talos_labels.owns(key, &found));
    let taints = Taints::new(node, effects, owned, enforces(Enforce::Taints));
    let ruled_annotations = effects.values(OutputTarget::Annotation);
    let recorded = owned.into_iter().flat_map(|record| &record.annotations);
    let (undecided, stale): (Vec<_>, Vec<_>) =
        recorded.partition(|key| effects.is_undecided(OutputTarget::Annotation, key));
    let mut annotations: Entries = stale.into_iter().map(|key| (key.clone(), None)).collect();
    annotations
        .extend(ruled_annotations.iter().map(|(key, value)| (key.clone(), Some(value.clone()))));

    if !hands_off && !matches!(found, StoredRecord::Newer(_)) {
        let mut record = Record {
            labels: labels.owned,
            topology: labels.owned_topology,
            annotations: ruled_annotations.keys().chain(undecided).cloned().collect(),
            taints: taints.owned,
            others_taints: taints.others,
            ..Record::default()
        };
        // If a released Node has no valid record, we assume that upstream set its values, and take
        // them over.
        let is_new = node.is_uninitialized() && matches!(found, StoredRecord::Nothing);
        if let Some(earlier) = trusted.or(is_new.then_some(&Record::default())) {
            record.leave_to_others(
                node,
                earlier,
                &effects.values(OutputTarget::Label),
                &ruled_annotations,
            );
        }
        record.others_labels.extend(left_to_talos.iter().cloned());
        record.write(&mut labels.wanted, &mut annotations);
    }
    let changed_labels = differing(labels.wanted, &node.metadata.labels);
    talos_labels.disown(&changed_labels, &mut annotations);
    // A pass that stopped between its two writes may have left this.
    annotations.insert(keys::PROVIDER_ID_CLAIM.into(), None);
    let annotations = differing(annotations, &node.metadata.annotations);
    check_size(&annotations, node)?;

    let internal = provided_ips(node)?;
    let search = Search::new(config, node, machine, &internal).with_discovery(effects.discovery);
    let addresses = search.addresses(&facts);
    let edit = Edit {
        labels: changed_labels,
        annotations,
        addresses: (addresses != node.status.addresses).then_some(addresses),
        provider_id: facts.provider_id.new,
        pod_cidrs: None,
        taints: (taints.written != node.spec.taints).then_some(taints.written),
    };
    let drifted_labels = differing(labels.drifted, &node.metadata.labels);
    let disputed = left_to_talos.iter().filter(|key| drifted_labels.contains_key(*key));
    let disputes = Vec::from_iter(disputed.map(|key| {
        format!("the label {key} is left to Talos, which sets it from machine.nodeLabels")
    }));
    let drifted = Edit { labels: drifted_labels, taints: taints.drifted, ..Edit::default() };
    let drift = facts.provider_id.drift.into_iter().chain(drifted.changes(node)).collect();
    Ok(Plan {
        edit,
        drift,
        warnings: found.warning().into_iter().chain(facts.warnings).chain(disputes).collect(),
        id_source: facts.provider_id.source,
        replaced_provider_id: facts.provider_id.replacement,
    })
}

fn differing(mut wanted: Entries, held: &StringMap) -> Entries {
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
    Err(Failure::permanent(
        Step::Transform,
        format!("the Node's annotations would take {bytes} bytes, and Kubernetes allows 256 KiB"),
        "shorten those that the rules set, or remove others",
    ))
}

#[cfg(test)]
mod tests {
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
        let mut node = node("10.0.0.1");
        let mut machine = machine("nocloud", &[]);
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
}
