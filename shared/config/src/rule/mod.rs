//! One of `transformations`.

pub(crate) mod facts;
pub(crate) mod outputs;
pub(crate) mod pci;
pub(crate) mod selector;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::rc::Rc;

use reconciler_model::OptionalFact;
use reconciler_model::names::quoted;
use serde_json::Value as Json;
use strum::VariantNames;

use crate::Facts;
use crate::read::problem::diagnostic;
use crate::read::yaml::{Entry, Yaml};
use crate::read::{Reader, Shape, items, section};
use crate::rule::outputs::{Output, Override};
use crate::rule::selector::Term;

/// Why a rule cannot be applied to one machine.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct RuleError(pub(crate) String);

#[derive(Debug)]
pub struct Rule {
    /// What to call it: `rule 2 "web"`.
    pub title: String,
    pub line: usize,
    /// Its `nodeSelector`.
    pub terms: Vec<Term>,
    pub outputs: Vec<Output>,
    /// Its `features.publicIPDiscovery`.
    pub discovers: bool,
}

impl Rule {
    /// Whether the rule applies: it has no terms, or one of them matches.
    pub fn matches(&self, facts: &Facts) -> Result<bool, RuleError> {
        for term in &self.terms {
            if term.matches(facts)? {
                return Ok(true);
            }
        }
        Ok(self.terms.is_empty())
    }

    /// Whether the selector or a template names `fact`.
    pub fn uses(&self, fact: OptionalFact) -> bool {
        let mut expressions = self.terms.iter().flat_map(|term| &term.expressions);
        expressions.any(|expression| expression.uses(fact))
            || self.outputs.iter().any(|output| output.uses(fact))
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
        "labels" => labels: Rc<[Entry]>,
        /// Annotations to set. Each value is a Go template.
        "annotations" => annotations: Rc<[Entry]>,
        /// Taints to set. Each value is a Go template that gives `Effect` or `value:Effect`.
        "taints" => taints: Rc<[Entry]>,
        /// Taints to set once, when the Node is released, for another controller to remove.
        "startupTaints" => startup_taints: Rc<[Entry]>,
        /// Facts to replace, such as `Zone` or `ProviderID`. Each value is a Go template.
        "platformMetadata" => overrides: Rc<[Entry]>,
        /// Switches for the machines that match.
        "features" => features: Features,
    }
}

section! {
    #[derive(Default)]
    struct Features {
        /// Set it to true to look for public addresses on every link, whatever the platform.
        "publicIPDiscovery" => discovery: Option<bool>,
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
            rules.extend(rule(title, yaml, reader));
        }
        reader.rule = None;
        Some(Self(rules))
    }

    fn schema() -> Json {
        let mut schema = Vec::<Written>::schema();
        // An editor offers these keys. It must take others too, because their case is free.
        for fact in Override::VARIANTS {
            schema["items"]["properties"]["platformMetadata"]["properties"][fact] =
                String::schema();
        }
        schema
    }
}

fn rule(title: String, yaml: &Yaml, reader: &mut Reader) -> Option<Rule> {
    let errors = reader.errors.len();
    let written = Written::read("transformations", yaml, reader)?;
    let mut outputs = outputs::read(&written.labels, outputs::label, reader);
    outputs.extend(outputs::read(&written.annotations, outputs::annotation, reader));
    outputs.extend(outputs::read(&written.taints, outputs::taint, reader));
    for mut taint in outputs::read(&written.startup_taints, outputs::taint, reader) {
        taint.startup = true;
        outputs.push(taint);
    }
    outputs.extend(outputs::read(&written.overrides, outputs::fact, reader));
    // Further checks of a partial rule would only repeat its error.
    if reader.errors.len() > errors {
        return None;
    }
    let selector = yaml.entries().iter().find(|entry| &*entry.key == "nodeSelector");
    if let Some(blank) = selector.filter(|entry| entry.value.is_null()) {
        let hint = "add a term, or remove the key to match every machine";
        return reader.error(blank.line, diagnostic("nodeSelector has no value", hint));
    }
    if written.features.discovery == Some(false) {
        let hint = "remove it; reconciler.externalIP can keep an address off the Nodes";
        let line = yaml.get("features").unwrap_or(yaml).line;
        return reader.error(line, diagnostic("publicIPDiscovery: false turns nothing off", hint));
    }
    let mut targets = BTreeSet::new();
    for output in outputs.iter().filter(|output| !targets.insert(&output.target)) {
        reader.repeated(output.line, &output.target.to_string());
    }
    let discovers = written.features.discovery.is_some();
    if outputs.is_empty() && !discovers {
        let hint = "give it labels, annotations, taints or platformMetadata, or remove it";
        return reader.error(yaml.line, diagnostic("the rule sets nothing", hint));
    }
    Some(Rule { title, line: yaml.line, terms: written.terms, outputs, discovers })
}

/// Names are optional and may repeat, so the number is always given.
pub(crate) fn title(number: usize, rule: &Yaml) -> String {
    match rule.text_of("name").filter(|name| !name.is_empty()) {
        Some(name) => format!("rule {number} {}", quoted(name)),
        None => format!("rule {number}"),
    }
}
