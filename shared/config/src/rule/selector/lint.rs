//! Selectors that are valid, and cannot do what their author meant.

use std::collections::BTreeMap;

use reconciler_model::names::quoted;
use reconciler_model::{FactKind, OptionalFact};

use super::key::OptionalKey;
use super::{Expression, Test};
use crate::read::Reader;
use crate::read::problem::{Diagnostic, diagnostic, nearest, suggest};
use crate::rule::facts;

/// Talos may add platforms, so we warn only about a near miss.
const PLATFORMS: [&str; 20] = [
    "akamai",
    "alibabacloud",
    "aws",
    "azure",
    "cloudstack",
    "container",
    "digital-ocean",
    "equinixMetal",
    "exoscale",
    "gcp",
    "hcloud",
    "metal",
    "nocloud",
    "opennebula",
    "openstack",
    "oracle",
    "scaleway",
    "upcloud",
    "vmware",
    "vultr",
];
const MACHINE_TYPES: [&str; 2] = ["controlplane", "worker"];
/// Facts that every machine has by the time rules see it.
const ALWAYS_THERE: [&str; 4] = ["platform", "hostname", "providerid", "spot"];
/// The search for contradictions tries each value on each test, so it covers only this many tests.
const MAX_TESTS: usize = 16;

/// Warns of what is wrong with the term at `line`.
pub(super) fn term(line: usize, expressions: &[Expression], reader: &mut Reader) {
    if expressions.is_empty() {
        let message = "a term without matchExpressions can never match";
        reader.warn(
            line,
            diagnostic(message, "add some, or remove nodeSelector to match every machine"),
        );
    }
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for expression in expressions {
        if !is_known(expression) {
            unknown_key(expression, reader);
        } else if let Some(diagnostic) =
            misspelt_platform(expression).or_else(|| wrong_type(expression))
        {
            reader.warn(expression.line, diagnostic);
        } else {
            by_key.entry(expression.key.to_lowercase()).or_default().push(expression);
        }
    }
    for (key, same) in by_key {
        let tests: Vec<_> = same.iter().take(MAX_TESTS).map(|e| &e.test).collect();
        let can_be_empty = facts::tag_name(&key).is_some()
            || same[0].optional.as_ref().is_some_and(OptionalKey::is_entry);
        if let Some(why) = contradiction(&key, can_be_empty, &tests) {
            let message = format!("the term can never match, because of {}", quoted(&same[0].key));
            reader.warn(same[0].line, diagnostic(message, why));
        }
    }
}

fn is_known(Expression { key, optional, .. }: &Expression) -> bool {
    optional.is_some()
        || facts::tag_name(key).is_some()
        || facts::names().iter().any(|name| name.eq_ignore_ascii_case(key))
}

/// An unknown key is an error in version 2. In version 1 it is a fact that is always absent.
fn unknown_key(Expression { key, test, line, .. }: &Expression, reader: &mut Reader) {
    let result =
        if matches!(test, Test::DoesNotExist) { "always matches" } else { "can never match" };
    if let Some(Ok(_)) = OptionalKey::parse(key) {
        let message = format!("{} is not a fact in version 1, so its test {result}", quoted(key));
        let problem = reader.place(*line, diagnostic(message, "set reconciler.version: 2"));
        return reader.needs_version_2.push(problem);
    }
    let optional = Vec::from_iter(OptionalFact::ALL.iter().map(|fact| match fact.kind() {
        FactKind::Text => fact.name().to_owned(),
        FactKind::Map => format!("{}.NAME", fact.name()),
        FactKind::List(_) => format!("{}.FILTER", fact.name()),
    }));
    let mut names = facts::names();
    names.push("tags.NAME");
    names.extend(optional.iter().map(String::as_str));
    let mut hint = suggest(key.rsplit('/').next().unwrap_or(key), &names);
    if key.contains('/') {
        hint = format!("selectors see the machine's facts, not the Node's labels: {hint}");
    }
    let diagnostic =
        diagnostic(format!("{} is not a fact, so its test {result}", quoted(key)), hint);
    if reader.is_version_2 {
        reader.error::<()>(*line, diagnostic);
    } else {
        reader.warn(*line, diagnostic);
    }
}

fn wrong_type(expression: &Expression) -> Option<Diagnostic> {
    let (Test::In(values) | Test::NotIn(values)) = &expression.test else { return None };
    expression.optional_fact().filter(|fact| *fact == OptionalFact::MachineType)?;
    let wrong = values.iter().find(|value| !MACHINE_TYPES.contains(&value.as_str()))?;
    let message = format!("the machine type {} can never match", quoted(wrong));
    Some(diagnostic(message, suggest(wrong, &MACHINE_TYPES)))
}

fn misspelt_platform(Expression { key, test, .. }: &Expression) -> Option<Diagnostic> {
    let (Test::In(values) | Test::NotIn(values)) = test else { return None };
    let values = values.iter().filter(|_| key.eq_ignore_ascii_case("platform"));
    values.filter(|value| !PLATFORMS.contains(&value.as_str())).find_map(|value| {
        let hint = format!("did you mean {}?", nearest(value, &PLATFORMS)?);
        Some(diagnostic(format!("the platform {} can never match", quoted(value)), hint))
    })
}

/// Why no value of the fact `key` passes all `tests`, if that can be told.
fn contradiction(key: &str, can_be_empty: bool, tests: &[&Test]) -> Option<&'static str> {
    let absent = tests.iter().filter(|test| matches!(test, Test::DoesNotExist)).count();
    if absent > 0 && ALWAYS_THERE.contains(&key) {
        return Some("every machine has that fact");
    } else if absent > 0 {
        return (absent < tests.len()).then_some("only DoesNotExist passes on an absent fact");
    }
    let passes = |value: &str| tests.iter().all(|test| test.accepts(value) == Some(true));
    if key == "spot" {
        return (!passes("true") && !passes("false")).then_some("spot is either true or false");
    }
    let (mut above, mut below) = (i128::MIN, i128::MAX);
    for test in tests {
        match test {
            Test::In(values) => {
                let can_be = |value: &&String| can_be_empty || !value.is_empty();
                if !values.iter().any(|value| can_be(&value)) {
                    return Some("an empty fact is absent, so use DoesNotExist");
                } else if !values.iter().filter(can_be).any(|value| passes(value)) {
                    return Some("no value passes all its tests; for \"or\", use separate terms");
                }
            }
            Test::Gt(bound) => above = above.max((*bound).into()),
            Test::Lt(bound) => below = below.min((*bound).into()),
            _ => {}
        }
    }
    (above + 1 >= below).then_some("no whole number lies between its Gt and its Lt")
}
