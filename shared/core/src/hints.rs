//! Maps hints to the work queue's keys. It does no I/O.

use reconciler_model::{AdmittedObject, Controllers, Hint, NodeName};

use crate::item::{Item, Key};

/// The keys that `hint` points at, each with `item` adapted to it. A sweep has none.
pub(crate) fn keys(hint: &Hint, controllers: &Controllers, item: &Item) -> Vec<(Key, Item)> {
    let object = |key, only_if_unsettled, arriving: Option<&String>| {
        (key, Item { only_if_unsettled, arriving: arriving.cloned(), ..item.clone() })
    };
    let node = |name: &NodeName| Key::Node(name.to_string());
    let csr = |name: &NodeName| Key::Csr(name.to_string());
    let list =
        |name: Option<&NodeName>| (Key::CsrList(name.map(NodeName::to_string)), item.clone());
    let mut keys = match hint {
        Hint::Node(name) => vec![object(node(name), false, None), list(Some(name))],
        Hint::UnsettledNode(name) => vec![object(node(name), true, None), list(Some(name))],
        Hint::ChangedNode(name) => vec![object(node(name), true, None)],
        Hint::Admitted(AdmittedObject::Node { name, uid }) => {
            vec![object(node(name), false, Some(uid)), list(Some(name))]
        }
        Hint::Admitted(AdmittedObject::Csr { name, uid }) => vec![object(csr(name), true, Some(uid))],
        Hint::Csr(name) => vec![object(csr(name), true, None)],
        Hint::CsrOf(name) => vec![list(Some(name))],
        Hint::SomeCsr => vec![list(None)],
        _ => Vec::new(),
    };
    keys.retain(|(key, _)| match key {
        Key::Node(_) => controllers.work_on_nodes(),
        Key::Csr(_) | Key::CsrList(_) => controllers.work_on_csrs(),
    });
    keys
}
