//! The ownership record, which lists what our rules have set on a Node.
//!
//! The record is an annotation, so the Node's kubelet could forge it to make us remove any label.
//! Its digest therefore goes into a label that no kubelet may write, and we trust a record only if
//! it matches the digest. Every future format must keep the digest and the `version` field.

use std::collections::{BTreeMap, BTreeSet};

use reconciler_model::{Entries, Node, StringMap, keys};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const VERSION: u64 = 1;

/// What we may remove once no rule sets it.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "BTreeSet::is_empty")])]
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Record {
    pub(crate) labels: BTreeSet<String>,
    /// Labels that came from `platformMetadata`. They are removed only if topology is enforced.
    pub(crate) topology: BTreeSet<String>,
    pub(crate) annotations: BTreeSet<String>,
    /// Each is `key=value:Effect`, because a taint with another value is somebody else's.
    pub(crate) taints: BTreeSet<String>,
    /// Taints that a rule gives and that somebody else set. Without this list the record could
    /// become empty, and the next pass would then take the taints over.
    pub(crate) others_taints: BTreeSet<String>,
    /// Labels that a rule gives and that somebody else set.
    pub(crate) others_labels: BTreeSet<String>,
    /// Annotations that a rule gives and that somebody else set.
    pub(crate) others_annotations: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    content: T,
}

impl Record {
    /// Marks a label or annotation as somebody else's if `node` already has it with the rule's
    /// value, unless `earlier` says that we set it.
    pub(crate) fn leave_to_others(
        &mut self,
        node: &Node,
        earlier: &Self,
        labels: &BTreeMap<String, String>,
        annotations: &BTreeMap<String, String>,
    ) {
        let found = |ruled: &BTreeMap<String, String>, held: &StringMap| {
            let same = ruled.iter().filter(|(key, value)| held.get(*key) == Some(value));
            BTreeSet::from_iter(same.map(|(key, _)| key.clone()))
        };
        self.others_labels =
            &found(labels, &node.metadata.labels) - &(&earlier.labels | &earlier.topology);
        self.others_annotations =
            &found(annotations, &node.metadata.annotations) - &earlier.annotations;
        self.labels = &self.labels - &self.others_labels;
        self.annotations = &self.annotations - &self.others_annotations;
    }

    /// Adds the record and its digest to an edit. An empty record removes both.
    pub(crate) fn write(&self, labels: &mut Entries, annotations: &mut Entries) {
        let text = serde_json::to_string(&Versioned { version: VERSION, content: self }).ok();
        let text = text.filter(|_| *self != Self::default());
        labels.insert(keys::RECORD_DIGEST.into(), text.as_deref().map(digest));
        annotations.insert(keys::RECORD.into(), text);
    }
}

/// The first 224 bits of SHA-256, since a label's value has 63 characters at most.
fn digest(text: &str) -> String {
    Sha256::digest(text)[..28].iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) enum StoredRecord {
    Nothing,
    Trusted(Record),
    /// The record and its digest disagree, or one is missing.
    Unverified,
    /// A later release wrote it, with this version.
    Newer(u64),
}

impl StoredRecord {
    pub(crate) fn on(node: &Node) -> Self {
        let text = node.metadata.annotations.get(keys::RECORD);
        let text = match (text, node.metadata.labels.get(keys::RECORD_DIGEST)) {
            (None, None) => return Self::Nothing,
            (Some(text), Some(label)) if digest(text) == *label => text,
            _ => return Self::Unverified,
        };
        match serde_json::from_str(text) {
            Ok(Versioned { version, content: () }) if version > VERSION => Self::Newer(version),
            _ => match serde_json::from_str(text) {
                Ok(Versioned { version: VERSION, content }) => Self::Trusted(content),
                _ => Self::Unverified,
            },
        }
    }

    pub(crate) fn trusted(&self) -> Option<&Record> {
        if let Self::Trusted(record) = self { Some(record) } else { None }
    }

    pub(crate) fn warning(&self) -> Option<String> {
        let problem = match self {
            Self::Nothing | Self::Trusted(_) => return None,
            Self::Unverified => {
                format!("does not match its digest in the label {}", keys::RECORD_DIGEST)
            }
            Self::Newer(version) => format!("has version {version}, which a later release wrote"),
        };
        Some(format!(
            "the record in the annotation {} {problem}, so nothing is removed",
            keys::RECORD
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{applied, config, machine, node, planned, settled};
    use crate::{PlanOptions, plan};

    const BOTH: &str = "transformations: [{labels: {a: x}}, {labels: {b: x}, annotations: {c: x}}]";
    const ONE: &str = "transformations: [{labels: {a: x}}]";

    fn under(yaml: &str, node: &Node) -> Node {
        settled(yaml, node, &machine("metal", &[]))
    }

    fn with_record(mut node: Node, text: &str) -> Node {
        node.metadata.annotations.insert(keys::RECORD.into(), text.into());
        node
    }

    #[test]
    fn a_stored_version_1_record_is_still_read_and_written() {
        let stored: Node =
            serde_json::from_str(include_str!("../../../../tests/data/record-v1.json")).unwrap();
        let config = include_str!("../../../../tests/data/config-v1.yaml");
        assert_eq!(under(config, &node("10.0.0.1")).metadata, stored.metadata);

        let left =
            under("{transformations: [], reconciler: {enforce: [taints, topology]}}", &stored);
        assert_eq!(
            Vec::from_iter(left.metadata.labels.keys()),
            [keys::CLUSTER_NAME, keys::PLATFORM]
        );
        assert_eq!(Vec::from_iter(left.metadata.annotations.keys()), [keys::PROVIDED_NODE_IP]);
        assert_eq!(left.spec.taints, []);
    }

    #[test]
    fn what_was_there_before_a_rule_repeated_it_outlives_the_rule() {
        for mut theirs in [node("10.0.0.1"), under(ONE, &node("10.0.0.1"))] {
            theirs.metadata.labels.insert("b".into(), "x".into());
            theirs.metadata.annotations.insert("c".into(), "x".into());
            let left = under("transformations: []", &under(BOTH, &under(BOTH, &theirs))).metadata;
            assert!(left.labels.contains_key("b") && left.annotations.contains_key("c"));
            assert!(!left.labels.contains_key("a"));
        }
    }

    #[test]
    fn a_node_on_which_rules_set_nothing_has_no_record() {
        let node =
            under("transformations: [platformMetadata: {providerID: 'x://1'}]", &node("10.0.0.1"));
        assert!(matches!(StoredRecord::on(&node), StoredRecord::Nothing));
    }

    #[test]
    fn an_unverified_record_removes_nothing_and_none_of_it_is_kept() {
        let mut honest = under(BOTH, &node("10.0.0.1"));
        honest.metadata.labels.insert("theirs".into(), "x".into());
        for forgery in [r#"{"version":1,"labels":["theirs"]}"#, r#"{"version":2}"#, "", "{"] {
            let forged = with_record(honest.clone(), forgery);
            assert!(planned(ONE, &forged, &machine("metal", &[])).unwrap().warnings.len() == 1);
            let rebuilt = under(ONE, &forged).metadata;
            assert!(rebuilt.labels.contains_key("theirs") && rebuilt.labels.contains_key("b"));
            assert_eq!(
                rebuilt.annotations.get(keys::RECORD).unwrap(),
                r#"{"version":1,"labels":["a"]}"#
            );
            assert_eq!(under("", &forged), forged);
        }
    }

    #[test]
    fn a_newer_record_is_left_whole_and_removes_nothing() {
        let text = r#"{"version":2,"labels":{"b":"another shape"}}"#;
        let mut node = with_record(under(BOTH, &node("10.0.0.1")), text);
        node.metadata.labels.insert(keys::RECORD_DIGEST.into(), digest(text));
        let plan = planned(ONE, &node, &machine("metal", &[])).unwrap();
        assert!(plan.edit.is_empty() && plan.warnings[0].contains("version 2"));
    }

    #[test]
    fn what_rules_set_goes_with_the_last_rule_but_not_with_the_config() {
        let yaml = format!(
            "transformations: [{{labels: {{{}: own}}, annotations: {{c: x}}}}]",
            keys::PLATFORM
        );
        let ruled = under(&yaml, &node("10.0.0.1"));
        assert_eq!(under("", &ruled), ruled);
        assert_eq!(under("transformations: []", &ruled), under("", &node("10.0.0.1")));
        let options = PlanOptions { prune: true, ..PlanOptions::default() };
        let pruning = plan(&config(""), &ruled, &machine("metal", &[]), options).unwrap();
        assert_eq!(applied(&ruled, &pruning.edit), under("", &node("10.0.0.1")));
    }
}
