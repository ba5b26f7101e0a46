//! A change to a Node, as data.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ipnet::IpNet;
use serde::Serialize;

use crate::{Node, NodeAddress, Taint, keys};

const LABELS: &str = "metadata.labels";
const TAINTS: &str = "spec.taints";

/// New values by key; `None` removes the key.
pub type Entries = BTreeMap<String, Option<String>>;

/// What to write to a Node. It holds only what differs, so an empty one costs no request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edit {
    pub labels: Entries,
    pub annotations: Entries,
    /// The whole new list of addresses.
    pub addresses: Option<Vec<NodeAddress>>,
    /// The providerID, for a Node that has none.
    pub provider_id: Option<String>,
    /// The pod CIDRs, for a Node that has none.
    pub pod_cidrs: Option<Vec<IpNet>>,
    /// The whole new list of taints.
    pub taints: Option<Vec<Taint>>,
}

/// One field's old and new value. `None` is an absent field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    /// A path such as `spec.providerID` or `metadata.labels[KEY]`.
    pub field: String,
    /// The value on the Node.
    pub from: Option<String>,
    /// The value that we want.
    pub to: Option<String>,
}

impl Change {
    pub fn is_label(&self) -> bool {
        self.field.starts_with(LABELS)
    }

    pub fn is_taint(&self) -> bool {
        self.field.starts_with(TAINTS)
    }

    /// A line for each change. The ownership record and its digest share one short line at the end.
    pub fn lines(changes: &[Self]) -> Vec<String> {
        let record = format!("metadata.annotations[{}]", keys::RECORD);
        let digest = format!("{LABELS}[{}]", keys::RECORD_DIGEST);
        let (ours, others): (Vec<_>, _) =
            changes.iter().partition(|change| change.field == record || change.field == digest);
        let record = ours.first().map(|Self { from, to, .. }| match (from, to) {
            (Some(_), Some(_)) => "~ the ownership record".to_owned(),
            (Some(_), None) => "- the ownership record".to_owned(),
            (None, _) => "+ the ownership record".to_owned(),
        });
        others.into_iter().map(Self::to_string).chain(record).collect()
    }
}

/// `+` adds, `-` removes, `~` replaces.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = &self.field;
        match (&self.from, &self.to) {
            (Some(from), Some(to)) => write!(f, "~ {field}: {from:?} -> {to:?}"),
            (Some(from), None) => write!(f, "- {field}: {from:?}"),
            (None, to) => write!(f, "+ {field}: {:?}", to.as_deref().unwrap_or_default()),
        }
    }
}

impl Edit {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the edit changes `spec`, and so must go to `nodes` instead of `nodes/status`.
    pub fn touches_spec(&self) -> bool {
        self.provider_id.is_some() || self.pod_cidrs.is_some() || self.taints.is_some()
    }

    /// Whether the edit takes the `uninitialized` taint off `node`.
    pub fn releases(&self, node: &Node) -> bool {
        let taints = self.taints.as_ref().filter(|_| node.is_uninitialized());
        taints.is_some_and(|taints| taints.iter().all(|taint| taint.key != keys::UNINITIALIZED))
    }

    /// Splits the edit into a first and a last write, which removes the taint. Either may be empty.
    ///
    /// `nodes` and `nodes/status` silently ignore each other's fields, so addresses and `spec` need
    /// separate writes. The first has nothing else: a label there would end the Node's wake pod
    /// while it is still tainted, and an ownership record would disown a taint that is still there.
    pub fn into_writes(mut self) -> [Self; 2] {
        let addresses = if self.touches_spec() { self.addresses.take() } else { None };
        [Self { addresses, ..Self::default() }, self]
    }

    /// Lists each field that the edit changes on `node`.
    pub fn changes(&self, node: &Node) -> Vec<Change> {
        let mut changes = Vec::new();
        let mut note = |field: String, from: Option<String>, to: Option<String>| {
            if from != to {
                changes.push(Change { field, from, to });
            }
        };
        note("spec.providerID".into(), None, self.provider_id.clone());
        note("spec.podCIDRs".into(), None, self.pod_cidrs.as_deref().and_then(listed));
        for (map, old, new) in [
            (LABELS, &node.metadata.labels, &self.labels),
            ("metadata.annotations", &node.metadata.annotations, &self.annotations),
        ] {
            for (key, value) in new {
                note(format!("{map}[{key}]"), old.get(key).cloned(), value.clone());
            }
        }
        if let Some(addresses) = &self.addresses {
            note("status.addresses".into(), listed(&node.status.addresses), listed(addresses));
        }
        if let Some(taints) = &self.taints {
            let old = &node.spec.taints;
            for id in old.iter().chain(taints).map(Taint::id).collect::<BTreeSet<_>>() {
                let find =
                    |list: &[Taint]| list.iter().find(|t| t.id() == id).map(Taint::to_string);
                note(format!("{TAINTS}[{id}]"), find(old), find(taints));
            }
        }
        changes
    }
}

fn listed(items: &[impl ToString]) -> Option<String> {
    (!items.is_empty())
        .then(|| items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
}
