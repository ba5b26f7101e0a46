//! Applies the config's rules to one machine.

use std::collections::{BTreeMap, BTreeSet};

use reconciler_config::{Facts, Output, OutputTarget, Override, Rendered, Rule, RuleError};
use reconciler_model::{FactValue, Failure, OptionalFact, OptionalFacts, Step, Taint};

const REMEDY: &str = "correct the rule; `talos-reconciler explain` shows what it sees and gives";

/// A value, and where it comes from.
pub(crate) struct Setting<'a> {
    pub(crate) value: String,
    rule: &'a Rule,
    output: &'a Output,
}

impl Setting<'_> {
    /// `problem`, prefixed with this setting's rule and line.
    pub(crate) fn blame(&self, problem: &str) -> String {
        blame(self.rule, self.output.line, problem)
    }

    /// The value that the same template gives for `facts`.
    pub(crate) fn evaluate(&self, facts: &Facts) -> Result<Rendered, Failure> {
        self.output.evaluate(facts).map_err(|error| failure(self.blame(&error.to_string())))
    }
}

fn blame(rule: &Rule, line: usize, problem: &str) -> String {
    format!("{} (line {line}): {problem}", rule.title)
}

/// The failure of a Node for which a rule is wrong.
pub(crate) fn failure(cause: String) -> Failure {
    Failure::permanent(Step::Transform, cause, REMEDY)
}

/// What the matching rules set. If two set the same thing, the later one wins.
#[derive(Default)]
pub(crate) struct Effects<'a> {
    pub(crate) settings: BTreeMap<&'a OutputTarget, Setting<'a>>,
    pub(crate) discovery: bool,
    /// What the rules on PCI devices can set, if the machine lists no device. A machine that had
    /// devices does not lose them all, so such a list must not undo what a device caused.
    undecided: BTreeSet<&'a OutputTarget>,
}

impl<'a> Effects<'a> {
    pub(crate) fn of(
        rules: &'a [Rule],
        facts: &Facts,
        optional: &OptionalFacts,
    ) -> Result<Self, Failure> {
        let mut effects = Self::default();
        if optional.get(&OptionalFact::PciDevices).is_some_and(FactValue::is_empty) {
            let on_devices = rules.iter().filter(|rule| rule.uses(OptionalFact::PciDevices));
            let outputs = on_devices.flat_map(|rule| &rule.outputs);
            effects.undecided = outputs.map(|output| &output.target).collect();
        }
        rules.iter().try_for_each(|rule| effects.apply(rule, facts).map(drop))?;
        Ok(effects)
    }

    /// Applies `rule` if it matches, and says whether it did.
    pub(crate) fn apply(&mut self, rule: &'a Rule, facts: &Facts) -> Result<bool, Failure> {
        let failed = |line, error: RuleError| failure(blame(rule, line, &error.to_string()));
        if !rule.matches(facts).map_err(|error| failed(rule.line, error))? {
            return Ok(false);
        }
        self.discovery |= rule.discovers;
        for output in &rule.outputs {
            let value = output.evaluate(facts).map_err(|error| failed(output.line, error))?.value;
            self.settings.insert(&output.target, Setting { value, rule, output });
        }
        Ok(true)
    }

    /// What `platformMetadata` puts in place of a fact.
    pub(crate) fn fact(&self, fact: Override) -> Option<&Setting<'a>> {
        self.settings.get(&OutputTarget::Override(fact))
    }

    /// Whether no rule sets `key` now, but one might if the machine listed its devices.
    pub(crate) fn is_undecided(&self, target: fn(String) -> OutputTarget, key: &str) -> bool {
        !self.undecided.is_empty() && {
            let target = target(key.into());
            self.undecided.contains(&target) && !self.settings.contains_key(&target)
        }
    }

    /// Whether the taint `key` is set at the release and never again.
    pub(crate) fn is_startup_taint(&self, key: &str) -> bool {
        let setting = self.settings.get(&OutputTarget::Taint(key.into()));
        setting.is_some_and(|setting| setting.output.startup)
    }

    pub(crate) fn taints(&self) -> Vec<Taint> {
        let taint = |(key, text): (String, String)| {
            let (value, effect) = text.split_once(':').unwrap_or(("", &text));
            Taint { key, value: value.into(), effect: effect.into(), ..Taint::default() }
        };
        self.values(OutputTarget::Taint).into_iter().map(taint).collect()
    }

    /// The values of one `kind`, such as [`OutputTarget::Label`], by key.
    pub(crate) fn values(&self, kind: fn(String) -> OutputTarget) -> BTreeMap<String, String> {
        use OutputTarget::{Annotation, Label, Taint};
        let of_kind = |(target, setting): (&&OutputTarget, &Setting<'_>)| match target {
            Label(key) | Annotation(key) | Taint(key) if **target == kind(key.clone()) => {
                Some((key.clone(), setting.value.clone()))
            }
            _ => None,
        };
        self.settings.iter().filter_map(of_kind).collect()
    }
}

#[cfg(test)]
mod tests {
    use reconciler_model::keys;

    use super::*;
    use crate::fixtures::{machine, node, planned, settled};

    fn with_id(template: &str) -> String {
        format!("transformations: [{{name: id, platformMetadata: {{providerID: '{template}'}}}}]")
    }

    #[test]
    fn a_later_rule_wins_and_every_rule_sees_the_original_facts() {
        let yaml = "transformations:
          - {labels: {a: first}, taints: {t: NoExecute}, platformMetadata: {ZONE: ' b ', spot: true}}
          - {labels: {a: 'saw-{{ .Zone }}'}, taints: {t: 'v:NoSchedule'}}";
        let mut machine = machine("nocloud", &[]);
        machine.platform.zone = "a".into();
        let node = settled(yaml, &node("10.0.0.1"), &machine);
        let labels =
            ["a", keys::ZONE[0], keys::LIFECYCLE].map(|key| node.metadata.labels.get(key).unwrap());
        assert_eq!(labels, ["saw-a", "b", "spot"]);
        assert_eq!(
            Vec::from_iter(node.spec.taints.iter().map(Taint::to_string)),
            ["t=v:NoSchedule"]
        );
    }

    #[test]
    fn an_incomplete_id_is_waited_for_unless_it_is_replaced_or_not_needed() {
        let mut node = node("10.0.0.1");
        let machine = machine("metal", &[]);
        for template in ["{{ .UUID }}", "x://{{ .UUID }}"] {
            let failure = planned(&with_id(template), &node, &machine).unwrap_err();
            assert!(failure.is_retryable() && failure.cause.contains("rule 1 \"id\""), "{failure}");
        }
        let replaced =
            with_id("x://{{ .UUID }}").replace(']', ", {platformMetadata: {providerId: 'x://1'}}]");
        assert_eq!(settled(&replaced, &node, &machine).spec.provider_id, "x://1");
        node.spec.provider_id = "own://1".into();
        assert_eq!(planned(&with_id("x://{{ .UUID }}"), &node, &machine).unwrap().drift, []);
    }

    #[test]
    fn an_id_of_another_scheme_drifts_only_from_a_rules() {
        let mut node = node("10.0.0.1");
        let machine = machine("metal", &[]);
        node.spec.provider_id = "own://1".into();
        assert_eq!(planned("", &node, &machine).unwrap().drift, []);
        let plan = planned(&with_id("x://1"), &node, &machine).unwrap();
        assert_eq!((plan.edit.provider_id, plan.drift[0].to.as_deref()), (None, Some("x://1")));
    }

    #[test]
    fn a_rules_id_does_not_end_the_wait_for_a_late_cloud() {
        let failure = planned(&with_id("x://1"), &node("10.0.0.1"), &machine("hcloud", &[]));
        assert!(failure.unwrap_err().cause.contains("hcloud"));
    }

    #[test]
    fn what_a_rule_makes_invalid_fails_with_the_rule_and_the_value() {
        let mut machine = machine("metal", &[]);
        machine.system.version = "Not Specified".into();
        for rule in [
            "labels: {a: '{{ .Version }}'}",
            "taints: {a: '{{ .Version }}:NoSchedule'}",
            "taints: {a: '{{ .Version }}'}",
            "platformMetadata: {zone: '{{ .Version }}'}",
            "platformMetadata: {providerID: 'x://{{ .Version }}'}",
            "nodeSelector: [matchExpressions: [{key: version, operator: Gt, values: [1]}]], labels: {a: b}",
        ] {
            let yaml = format!("transformations: [{{name: bad, {rule}}}]");
            let failure = planned(&yaml, &node("10.0.0.1"), &machine).unwrap_err();
            let told = ["rule 1 \"bad\" (line 1)", "Not Specified"]
                .map(|words| failure.cause.contains(words));
            assert!(told == [true; 2] && !failure.is_retryable(), "{failure}");
        }
    }

    #[test]
    fn annotations_that_are_too_large_together_fail_the_plan() {
        let mut node = node("10.0.0.1");
        node.metadata.annotations.insert("theirs".into(), "x".repeat(200 << 10));
        let yaml = r#"transformations: [annotations: {ours: '{{ printf "%60000s" "" }}'}]"#;
        assert!(
            planned(yaml, &node, &machine("metal", &[])).unwrap_err().cause.contains("256 KiB")
        );
    }
}
