//! The reason `disposable`: the Node has been gone for longer than its label allows.

use reconciler_model::names::quoted;
use reconciler_model::{DeleteAfter, DeletionReason, Node, keys};
use reconciler_plan::lifecycle::{Silence, gone_since, is_overdue};

use super::Evidence;
use crate::{Settings, Warning};

pub(super) fn evidence(node: &Node, silence: Silence) -> Evidence {
    let Some(value) = node.delete_after() else { return Evidence::None };
    let since = gone_since(node, silence);
    match value.parse() {
        Ok(limit) if is_overdue(node, silence, limit) => Evidence::Gone(format!(
            "it is disposable after {value}, and has been unreachable since {since:.0}"
        )),
        Ok(_) => Evidence::Inconclusive(format!(
            "it is disposable, and will be deleted {value} after {since:.0}"
        )),
        Err(remedy) => Evidence::Inconclusive(format!("{} ({remedy})", problem(value))),
    }
}

/// A healthy Node gets this warning too, so that the label is corrected before it is needed.
pub fn invalid_label(settings: &Settings, node: &Node) -> Option<Warning> {
    let value = node.delete_after()?;
    let remedy = value.parse::<DeleteAfter>().err()?;
    settings.deletion_reasons().find(|reason| *reason == DeletionReason::Disposable)?;
    Some(Warning {
        reason: "InvalidDeleteAfter",
        check: "gone-nodes",
        detail: problem(value),
        nodes: vec![node.name().into()],
        remedy: remedy.to_string(),
    })
}

fn problem(value: &str) -> String {
    format!("the label {} is ignored, because {} is not valid", keys::DELETE_AFTER, quoted(value))
}
