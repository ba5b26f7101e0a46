//! Plans a Node's taints. Adding one can evict pods, and removing one lets any pod in.

use std::collections::BTreeSet;

use reconciler_config::OutputTarget;
use reconciler_model::{Node, Taint, keys};

use crate::node::record::Record;
use crate::node::rules::Effects;

pub(crate) struct Taints {
    /// The list that the Node is to have.
    pub(crate) written: Vec<Taint>,
    /// The list that it would get if taints were enforced. `None` if they are.
    pub(crate) drifted: Option<Vec<Taint>>,
    /// For [`Record::taints`].
    pub(crate) owned: BTreeSet<String>,
    /// For [`Record::others_taints`].
    pub(crate) others: BTreeSet<String>,
}

impl Taints {
    /// Adds the rules' taints, and removes the taints in `record` that no rule sets any more.
    /// Everyone else's taints stay.
    pub(crate) fn new(
        node: &Node,
        effects: &Effects<'_>,
        record: Option<&Record>,
        enforced: bool,
    ) -> Self {
        let held = &node.spec.taints;
        let (startup, mut ruled): (Vec<_>, Vec<_>) =
            effects.taints().into_iter().partition(|taint| effects.is_startup_taint(&taint.key));
        let were_held = texts(held);
        let are_ruled = texts(&ruled);
        // Another controller removes a start-up taint, so it is not ours to keep or to record.
        if node.is_uninitialized() {
            ruled.extend(startup);
        }
        let is_left_alone = |taint: &Taint| {
            effects.is_startup_taint(&taint.key)
                || effects.is_undecided(OutputTarget::Taint, &taint.key)
        };
        let was_ours = |text: &String| record.is_some_and(|record| record.taints.contains(text));

        let mut right = held.clone();
        right.retain(|taint| {
            let text = taint.to_string();
            taint.key != keys::UNINITIALIZED
                && (are_ruled.contains(&text) || !was_ours(&text) || is_left_alone(taint))
        });
        for taint in ruled {
            match right.iter_mut().find(|held| held.key == taint.key && held.effect == taint.effect)
            {
                Some(held) => held.value = taint.value,
                None => right.push(taint),
            }
        }
        let (written, drifted) = if enforced { (right, None) } else { (held.clone(), Some(right)) };

        // If there is no record, we assume that upstream set the taints that a rule gives, and take
        // them over. If there is one, an existing taint that it does not list is somebody else's.
        let becomes_ours = |text: &String| {
            are_ruled.contains(text) && (record.is_none() || !were_held.contains(text))
        };
        let lasting = written.iter().filter(|taint| !effects.is_startup_taint(&taint.key));
        let (owned, mut others): (BTreeSet<_>, BTreeSet<_>) =
            lasting.map(Taint::to_string).partition(|text| was_ours(text) || becomes_ours(text));
        others.retain(|text| are_ruled.contains(text));
        Self { written, drifted, owned, others }
    }
}

fn texts(taints: &[Taint]) -> BTreeSet<String> {
    taints.iter().map(Taint::to_string).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{applied, machine, node, planned, settled};

    fn yaml(taints: &str, enforce: &str) -> String {
        format!(
            "{{transformations: [{{labels: {{a: b}}, taints: {{{taints}}}}}], reconciler: {{enforce: [{enforce}]}}}}"
        )
    }

    fn under(taints: &str, enforce: &str, node: &Node) -> Node {
        settled(&yaml(taints, enforce), node, &machine("metal", &[]))
    }

    fn gpu(value: &str) -> Taint {
        Taint {
            key: "gpu".into(),
            value: value.into(),
            effect: "NoSchedule".into(),
            ..Taint::default()
        }
    }

    #[test]
    fn a_changed_taint_is_drift_until_taints_are_enforced() {
        let old = under("gpu: 'a:NoSchedule'", "", &node("10.0.0.1"));
        for (taints, enforced) in [("", vec![]), ("gpu: 'b:NoSchedule'", vec![gpu("b")])] {
            let plan = planned(&yaml(taints, ""), &old, &machine("metal", &[])).unwrap();
            assert!(plan.edit.is_empty());
            assert_eq!(plan.drift[0].from.as_deref(), Some("gpu=a:NoSchedule"));
            assert_eq!(under(taints, "taints", &old).spec.taints, enforced);
        }
    }

    #[test]
    fn a_taint_that_somebody_else_set_or_changed_stays() {
        for (first, theirs) in [("", "a"), ("gpu: 'a:NoSchedule'", "b")] {
            let mut node = under(first, "", &node("10.0.0.1"));
            node.spec.taints = vec![gpu(theirs)];
            let node = under("gpu: 'a:NoSchedule'", "", &node);
            assert_eq!(under("", "taints", &node).spec.taints, [gpu(theirs)]);
        }
    }

    #[test]
    fn a_startup_taint_is_set_at_the_release_and_never_again() {
        for rule in ["startupTaints: {a: NoExecute}", "taints: {a/agent-not-ready: NoExecute}"] {
            let yaml = format!("{{transformations: [{rule}], reconciler: {{enforce: [taints]}}}}");
            let machine = machine("metal", &[]);
            let mut node = settled(&yaml, &node("10.0.0.1"), &machine);
            assert_eq!(node.spec.taints.len(), 1, "{rule}");
            assert_eq!(settled(&yaml, &node, &machine), node);

            node.spec.taints.clear();
            let plan = planned(&yaml, &node, &machine).unwrap();
            assert!(plan.edit.is_empty() && plan.drift.is_empty(), "{plan:?}");
        }
    }

    #[test]
    fn a_crash_between_the_writes_leaves_no_taint_without_an_owner() {
        let mut old = under("gpu: NoSchedule", "", &node("10.0.0.1"));
        old.status.addresses.clear();
        let plan = planned(&yaml("", "taints"), &old, &machine("metal", &[])).unwrap();
        let [first, _] = &plan.edit.into_writes();
        assert_eq!(under("", "taints", &applied(&old, first)).spec.taints, []);
    }
}
