//! Why a Node gets what it gets. The JSON form of [`Explanation`] is a public interface.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use reconciler_config::{Config, Expression, Facts, Rule, Term};
use reconciler_model::{Change, FactValue, Failure, LinkAddress, Machine, Node, OptionalFact};
use serde::Serialize;

use crate::net::addresses::Search;
use crate::net::links::{is_host_address_in, is_on_overlay, is_routable};
use crate::node::rules::Effects;
use crate::node::{Plan, facts};
use crate::scope::provided_ips;

#[derive(Debug, Default, Serialize)]
pub struct Explanation {
    pub node: String,
    /// Why `reconcile` would leave it alone.
    pub skipped: Option<String>,
    /// The facts that rules see, by their names in templates. An entry of a map or a list is
    /// `FACT.NAME`, such as `Tags.team`.
    pub facts: BTreeMap<String, String>,
    pub rules: Vec<RuleExplanation>,
    pub addresses: Vec<AddressExplanation>,
    /// What `reconcile` would write.
    pub changes: Vec<Change>,
    /// What `reconcile` would report as drift, and not write.
    pub drift: Vec<Change>,
    pub notes: Vec<String>,
    /// Why it would fail.
    pub error: Option<Failure>,
}

#[derive(Debug, Serialize)]
pub struct RuleExplanation {
    /// Its number and name.
    pub rule: String,
    /// Where it starts in the config.
    pub line: usize,
    pub matched: bool,
    /// The terms of its selector. One must match, unless there are none.
    pub terms: Vec<TermExplanation>,
    /// What it gives. A later rule may replace it.
    pub sets: BTreeMap<String, String>,
    pub error: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct TermExplanation {
    /// Its name, which may be empty.
    pub name: String,
    /// Whether it has tests, and all pass.
    pub matched: bool,
    pub tests: Vec<ExpressionExplanation>,
}

#[derive(Debug, Serialize)]
pub struct ExpressionExplanation {
    /// Its key, operator and values.
    pub test: String,
    /// The fact that it was tried on, unless that is absent.
    pub fact: Option<String>,
    pub passed: bool,
}

#[derive(Debug, Serialize)]
pub struct AddressExplanation {
    pub link: String,
    /// The address, with the length of its network.
    pub address: IpNet,
    /// Whether the Node lists it.
    pub kept: bool,
    pub reason: &'static str,
}

/// Explains `plan`, or why there is none, with as much as is known of the `machine`.
pub fn explain(
    config: &Config,
    node: &Node,
    machine: Option<&Machine>,
    plan: Result<Plan, Failure>,
) -> Explanation {
    let mut explanation = Explanation { node: node.name().to_owned(), ..Explanation::default() };
    let facts = machine.map_or(Ok(()), |machine| explanation.add_machine(config, node, machine));
    match facts.and(plan) {
        Ok(plan) => {
            explanation.changes = plan.edit.changes(node);
            explanation.drift = plan.drift;
            explanation.notes.extend(plan.warnings);
        }
        Err(failure) => explanation.error = Some(failure),
    }
    explanation
}

impl Explanation {
    /// Marks the Node as one that `reconcile` would skip.
    #[must_use]
    pub fn skip(self, reason: String) -> Self {
        Self { skipped: Some(reason), changes: Vec::new(), drift: Vec::new(), error: None, ..self }
    }

    fn add_machine(
        &mut self,
        config: &Config,
        node: &Node,
        machine: &Machine,
    ) -> Result<(), Failure> {
        let internal = provided_ips(node)?;
        let platform = facts::for_rules(config, node, machine)?;
        let facts = Facts::new(node.name(), &platform, &machine.system, &machine.optional);
        self.facts.extend(facts.texts());
        self.facts.extend(
            platform.tags.iter().map(|(name, value)| (format!("Tags.{name}"), value.clone())),
        );
        self.facts.extend(machine.optional.iter().flat_map(|(fact, value)| entries(*fact, value)));
        for (fact, reported, instead) in [
            ("Hostname", &machine.platform.hostname, "the Node's name"),
            ("ProviderID", &machine.platform.provider_id, "the fallback"),
        ] {
            let note = || format!("the platform gives no {fact}, so rules see {instead}");
            self.notes.extend(reported.is_empty().then(note));
        }

        self.rules = config.rules.iter().map(|rule| explain_rule(rule, &facts)).collect();
        let discovery = config
            .rules
            .iter()
            .zip(&self.rules)
            .any(|(rule, result)| result.matched && rule.discovers);
        let search = Search::new(config, node, machine, &internal).with_discovery(discovery);
        self.addresses.extend(search.reasons().map(|(address, kept, reason)| AddressExplanation {
            link: address.link.clone(),
            address: address.prefix,
            kept,
            reason,
        }));
        Ok(())
    }
}

/// An optional fact as entries of [`Explanation::facts`]. An empty map or list is one empty entry.
fn entries(fact: OptionalFact, value: &FactValue) -> Vec<(String, String)> {
    let name = fact.name();
    let entry = |key: &str, value: &str| (format!("{name}.{key}"), value.to_owned());
    match value {
        _ if value.is_empty() => vec![(name.into(), String::new())],
        FactValue::Text(text) => vec![(name.into(), text.clone())],
        FactValue::Map(map) => map.iter().map(|(key, value)| entry(key, value)).collect(),
        FactValue::List(items) => {
            let items = items.iter().filter_map(|fields| fields.split_first());
            items.map(|(id, rest)| entry(id, rest.join(" ").trim_end())).collect()
        }
    }
}

fn explain_rule(rule: &Rule, facts: &Facts) -> RuleExplanation {
    let mut effects = Effects::default();
    let error = effects.apply(rule, facts).err().map(|failure| failure.cause);
    let sets =
        effects.settings.into_iter().map(|(target, setting)| (target.to_string(), setting.value));
    let discovery = effects.discovery.then(|| ("feature publicIPDiscovery".into(), "true".into()));
    RuleExplanation {
        rule: rule.title.clone(),
        line: rule.line,
        matched: rule.matches(facts).unwrap_or_default(),
        terms: rule.terms.iter().map(|term| explain_term(term, facts)).collect(),
        sets: sets.chain(discovery).collect(),
        error,
    }
}

fn explain_term(term: &Term, facts: &Facts) -> TermExplanation {
    let tell = |expression: &Expression| ExpressionExplanation {
        test: expression.to_string(),
        fact: expression.fact(facts).unwrap_or_default(),
        passed: expression.holds(facts) == Ok(true),
    };
    TermExplanation {
        name: term.name.clone(),
        matched: term.matches(facts) == Ok(true),
        tests: term.expressions.iter().map(tell).collect(),
    }
}

/// Guesses a kubelet's `--node-ip`: the first of the machine's own addresses, preferring IPv4.
pub fn likely_node_ip(machine: &Machine) -> Option<IpAddr> {
    let is_own = |address: &&LinkAddress| {
        let ip = address.ip();
        is_routable(ip)
            && address.link != LinkAddress::EXTERNAL
            && !is_on_overlay(address)
            && !machine.vips.contains(&ip)
            && !machine.excluded_ranges.iter().any(|range| range.contains(&ip))
            && !machine.addresses.iter().any(|wider| is_host_address_in(address, wider))
    };
    machine.addresses.iter().filter(is_own).map(LinkAddress::ip).min_by_key(IpAddr::is_ipv6)
}
