//! One of `transformations`.

pub(crate) mod facts;
pub(crate) mod outputs;
pub(crate) mod pci;
pub(crate) mod selector;
#[cfg(test)]
mod tests;

use reconciler_model::OptionalFact;
use reconciler_model::names::quoted;
use reconciler_yaml::Yaml;
use serde_json::Value as Json;

use crate::Facts;
use crate::read::{Reader, Shape, items, section};
use crate::rule::outputs::{Annotations, Labels, Output, Overrides, Taints};
use crate::rule::selector::{Expression, Term};

/// A compiled rule.
#[derive(Debug)]
pub struct Rule {
    /// What to call it: `rule 2 "web"`.
    pub title: String,
    /// Where it starts in the file.
    pub line: usize,
    /// Its `nodeSelector`.
    pub terms: Vec<Term>,
    /// What it sets.
    pub outputs: Vec<Output>,
    /// Its `features.publicIPDiscovery`.
    pub discovers: bool,
}

impl Rule {
    /// Whether the rule applies: it has no terms, or one of them matches.
    pub fn matches(&self, facts: &Facts<'_>) -> Result<bool, String> {
        for term in &self.terms {
            if term.matches(facts)? {
                return Ok(true);
            }
        }
        Ok(self.terms.is_empty())
    }

    /// Whether the selector or a template names `fact`.
    pub fn uses(&self, fact: OptionalFact) -> bool {
        self.optional_facts().any(|named| named == fact)
    }

    pub(crate) fn optional_facts(&self) -> impl Iterator<Item = OptionalFact> {
        let expressions = self.terms.iter().flat_map(|term| &term.expressions);
        let in_templates = self.outputs.iter().flat_map(Output::optional_facts);
        expressions.filter_map(Expression::optional_fact).chain(in_templates)
    }
}

section! {
    #[derive(Default)]
    struct Written {
        /// What to call the rule in messages.
        "name" => name: String,
        /// The machines that the rule is for: those that match any term. Without terms, all.
        "nodeSelector" => terms: Vec<Term>,
        /// Labels to set. Each value is a Go template.
        "labels" => labels: Labels,
        /// Annotations to set. Each value is a Go template.
        "annotations" => annotations: Annotations,
        /// Taints to set. Each value is a Go template that gives `Effect` or `value:Effect`.
        "taints" => taints: Taints,
        /// Taints to set once, when the Node is released, for another controller to remove.
        "startupTaints" => startup_taints: Taints,
        /// Facts to replace, such as `Zone` or `ProviderID`. Each value is a Go template.
        "platformMetadata" => overrides: Overrides,
        /// Switches for the machines that match.
        "features" => features: Features,
    }
}

section! {
    #[derive(Default)]
    struct Features {
        /// Whether to look for public addresses on every link, whatever the platform.
        "publicIPDiscovery" => discovery: bool,
    }
}

#[derive(Default)]
pub(crate) struct Rules(pub(crate) Vec<Rule>);

impl Shape for Rules {
    fn read(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<Self> {
        let mut rules = Vec::new();
        for (number, yaml) in (1..).zip(items(key, yaml, reader)?) {
            let title = title(number, yaml);
            reader.rule = Some(title.clone());
            rules.extend(Written::read(key, yaml, reader).map(|mut rule| {
                for taint in rule.startup_taints.0 {
                    rule.taints.0.push(Output { startup: true, ..taint });
                }
                Rule {
                    title,
                    line: yaml.line,
                    terms: rule.terms,
                    outputs: [rule.labels.0, rule.annotations.0, rule.taints.0, rule.overrides.0]
                        .into_iter()
                        .flatten()
                        .collect(),
                    discovers: rule.features.discovery,
                }
            }));
        }
        reader.rule = None;
        Some(Self(rules))
    }

    fn schema() -> Json {
        Vec::<Written>::schema()
    }
}

/// Names are optional and may repeat, so the number is always given.
pub(crate) fn title(number: usize, rule: &Yaml) -> String {
    match rule.text_of("name").filter(|name| !name.is_empty()) {
        Some(name) => format!("rule {number} {}", quoted(name)),
        None => format!("rule {number}"),
    }
}
