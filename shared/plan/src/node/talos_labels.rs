//! Labels that Talos sets too, from `machine.nodeLabels`. Each goes to whoever set it first.
//!
//! Talos lists the labels that it owns in an annotation, and never changes a label that exists and
//! is not listed there. It writes that list with the kubelet's credentials, so a kubelet can forge
//! it. The machine cannot be asked instead, because only `os:admin` may read what Talos wants.

use std::collections::BTreeSet;

use reconciler_model::{Entries, Node, keys};

use crate::node::record::{Record, StoredRecord};

/// The labels in Kubernetes's own domains that NodeRestriction lets a kubelet set.
const KUBELET_DOMAINS: [&str; 2] = ["kubelet.kubernetes.io", "node.kubernetes.io"];
const TOPOLOGY: [[&str; 2]; 3] = [keys::REGION, keys::ZONE, keys::INSTANCE_TYPE];

/// The keys in the Node's `talos.dev/owned-labels`.
pub(crate) struct TalosLabels<'a> {
    node: &'a Node,
    listed: BTreeSet<String>,
}

impl<'a> TalosLabels<'a> {
    pub(crate) fn of(node: &'a Node) -> Self {
        let list = node.metadata.annotations.get(keys::TALOS_OWNED_LABELS);
        let listed = list.and_then(|list| serde_json::from_str(list).ok()).unwrap_or_default();
        Self { node, listed }
    }

    /// Whether the label `key` is Talos's: it is listed, Talos could have set it, and we did not.
    pub(crate) fn owns(&self, key: &str, record: &StoredRecord) -> bool {
        let labels = &self.node.metadata.labels;
        // On a control plane, Talos writes as an administrator. No kubelet can set this label.
        let is_control_plane = labels.contains_key(keys::CONTROL_PLANE[0]);
        self.listed.contains(key)
            && labels.contains_key(key)
            && key != keys::RECORD_DIGEST
            && (is_control_plane || kubelet_may_set(key))
            // A kubelet could otherwise spoil the record to hide what we set.
            && !matches!(record, StoredRecord::Unverified)
            && !self.was_set_by_us(key, record.trusted())
    }

    /// Takes the labels that we are about to overwrite off the list, so that Talos does not put its
    /// values back.
    pub(crate) fn disown(&self, overwritten: &Entries, annotations: &mut Entries) {
        let is_overwritten = |key: &&String| overwritten.get(*key).is_some_and(Option::is_some);
        let left = Vec::from_iter(self.listed.iter().filter(|key| !is_overwritten(key)));
        if left.len() < self.listed.len() {
            annotations.insert(keys::TALOS_OWNED_LABELS.into(), serde_json::to_string(&left).ok());
        }
    }

    fn was_set_by_us(&self, key: &str, record: Option<&Record>) -> bool {
        // The record does not list what came from the platform, which we set in our first write.
        let is_from_platform = TOPOLOGY.as_flattened().contains(&key)
            && self.node.metadata.labels.contains_key(keys::PLATFORM)
            && !self.node.is_uninitialized();
        match record {
            Some(record) if record.others_labels.contains(key) => false,
            Some(record) if record.labels.contains(key) || record.topology.contains(key) => true,
            _ => is_from_platform,
        }
    }
}

fn kubelet_may_set(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let is_in = |parent: &str| {
        domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    !(is_in("kubernetes.io") || is_in("k8s.io"))
        || KUBELET_DOMAINS.into_iter().any(is_in)
        || keys::KUBELET_LABELS.contains(&key)
        || TOPOLOGY.as_flattened().contains(&key)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{machine, node, planned, settled};

    const RACK: &str = "example.com/rack";
    const TRUSTED: &str = "node-restriction.kubernetes.io/trusted";

    fn rule(key: &str) -> String {
        format!("transformations: [labels: {{{key}: ours}}]")
    }

    fn claimed(mut node: Node, key: &str) -> Node {
        node.metadata.labels.insert(key.into(), "theirs".into());
        node.metadata.annotations.insert(keys::TALOS_OWNED_LABELS.into(), format!("[{key:?}]"));
        node
    }

    fn under(yaml: &str, node: &Node) -> Node {
        settled(yaml, node, &machine("metal", &[]))
    }

    #[test]
    fn a_label_that_talos_set_first_is_left_and_reported() {
        let node = under(&rule(RACK), &claimed(node("10.0.0.1"), RACK));
        let plan = planned(&rule(RACK), &node, &machine("metal", &[])).unwrap();
        assert!(plan.edit.is_empty() && plan.warnings[0].contains("machine.nodeLabels"));
        assert_eq!(plan.drift[0].to.as_deref(), Some("ours"));
        assert_eq!(under("{}", &node).metadata.labels.get(RACK).unwrap(), "theirs");
    }

    #[test]
    fn a_label_that_we_set_first_is_taken_back_and_off_the_list() {
        let forged = claimed(under(&rule(RACK), &node("10.0.0.1")), RACK);
        let mended = under(&rule(RACK), &forged).metadata;
        assert_eq!(mended.labels.get(RACK).unwrap(), "ours");
        assert_eq!(mended.annotations.get(keys::TALOS_OWNED_LABELS).unwrap(), "[]");
        assert!(!under("{}", &forged).metadata.labels.contains_key(RACK));
    }

    #[test]
    fn only_a_control_plane_can_own_a_restricted_label() {
        let mut node = claimed(node("10.0.0.1"), TRUSTED);
        assert_eq!(under(&rule(TRUSTED), &node).metadata.labels.get(TRUSTED).unwrap(), "ours");
        node.metadata.labels.insert(keys::CONTROL_PLANE[0].into(), String::new());
        assert_eq!(under(&rule(TRUSTED), &node).metadata.labels.get(TRUSTED).unwrap(), "theirs");
    }

    #[test]
    fn an_enforced_zone_stays_with_whoever_set_it_first() {
        let mut machine = machine("nocloud", &[]);
        machine.platform.zone = "ours".into();
        let enforce = |node: &Node| settled("reconciler: {enforce: [topology]}", node, &machine);
        let zone = keys::ZONE[0];
        let first = enforce(&enforce(&claimed(node("10.0.0.1"), zone)));
        assert_eq!(first.metadata.labels.get(zone).unwrap(), "theirs");
        let late = enforce(&claimed(enforce(&node("10.0.0.1")), zone));
        assert_eq!(late.metadata.labels.get(zone).unwrap(), "ours");
    }
}
