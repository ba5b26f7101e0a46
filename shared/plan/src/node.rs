//! The plan for one Node: what it should be, less what it is.

use reconciler_config::Config;
use reconciler_model::{Change, Edit, Entries, Failure, Machine, Node, Platform, keys};

use crate::addresses::Search;
use crate::scope::{machine_addresses, provided_ips};
use crate::{labels, provider_id};

/// What to write, and what to report without writing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// What to write. All of it is valid.
    pub edit: Edit,
    /// What differs, and is left because running workloads may depend on it.
    pub drift: Vec<Change>,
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
    let platform = &machine.platform;
    provider_id::check_metadata(config, platform)?;
    let internal = provided_ips(node)?;
    let preferred = machine_addresses(config, node)?[0];
    let cluster_name = config.global.cluster_name.as_deref().filter(|name| !name.is_empty());

    let (mut wanted, drift) = topology(node, platform);
    let facts = labels::of_platform(platform, cluster_name.unwrap_or(options.cluster_name));
    wanted.extend(facts.into_iter().map(|(key, value)| (key, Some(value))));
    wanted.retain(|key, value| node.metadata.labels.get(key) != value.as_ref());
    for (key, value) in &wanted {
        labels::check(key, value.as_deref().unwrap_or_default())?;
    }

    let addresses = Search::new(config, machine, &internal).addresses(node.name());
    let mut taints = node.spec.taints.clone();
    taints.retain(|taint| taint.key != keys::UNINITIALIZED);
    let edit = Edit {
        labels: wanted,
        annotations: Entries::new(),
        addresses: (addresses != node.status.addresses).then_some(addresses),
        provider_id: (node.spec.provider_id.is_empty())
            .then(|| provider_id::of_platform(platform, preferred)),
        pod_cidrs: None,
        taints: (taints != node.spec.taints).then_some(taints),
    };
    Ok(Plan { edit, drift })
}

/// The topology labels to write, and those that drifted.
///
/// Volumes and pods are placed by these, so once a Node is released a value is never changed.
fn topology(node: &Node, platform: &Platform) -> (Entries, Vec<Change>) {
    let (mut wanted, mut drift) = (Entries::new(), Edit::default());
    for (spellings, fact) in labels::topology(platform) {
        let held = |key: &str| node.metadata.labels.get(key).filter(|_| !node.is_uninitialized());
        // A missing spelling follows the other one, so that the two never disagree.
        let value = spellings.into_iter().find_map(held).map_or(fact, String::as_str);
        for key in spellings {
            match held(key) {
                Some(_) => drift.labels.insert(key.to_owned(), Some(fact.to_owned())),
                None => wanted.insert(key.to_owned(), Some(value.to_owned())),
            };
        }
    }
    (wanted, drift.changes(node))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{config, machine, node};

    fn planned(yaml: &str, node: &Node, machine: &Machine) -> Result<Plan, Failure> {
        plan(&config(yaml), node, machine, PlanOptions::default())
    }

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
