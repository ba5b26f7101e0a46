//! Selectors that are valid, and cannot do what their author meant.

use std::collections::BTreeMap;

use reconciler_model::names::quoted;

use super::{Expression, Test};
use crate::facts;
use crate::problem::{Diagnostic, diagnostic, nearest, suggest};
use crate::shape::Reader;

/// Talos may learn others, so only a near miss is warned of.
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
/// Facts that every machine has by the time rules see it.
const ALWAYS_THERE: [&str; 4] = ["platform", "hostname", "providerid", "spot"];
/// Each value is tried on each test, so a term of absurd size is not searched for contradictions.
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
        match unknown_key(expression).or_else(|| misspelt_platform(expression)) {
            Some(diagnostic) => reader.warn(expression.line, diagnostic),
            None => by_key.entry(expression.key.to_lowercase()).or_default().push(expression),
        }
    }
    for (key, same) in by_key {
        let tests: Vec<_> = same.iter().take(MAX_TESTS).map(|e| &e.test).collect();
        if let Some(why) = contradiction(&key, &tests) {
            let message = format!("the term can never match, because of {}", quoted(&same[0].key));
            reader.warn(same[0].line, diagnostic(message, why));
        }
    }
}

fn unknown_key(Expression { key, test, .. }: &Expression) -> Option<Diagnostic> {
    let mut names = facts::names();
    if facts::tag_name(key).is_some() || names.iter().any(|name| name.eq_ignore_ascii_case(key)) {
        return None;
    }
    names.push("tags.NAME");
    let result =
        if matches!(test, Test::DoesNotExist) { "always matches" } else { "can never match" };
    let mut hint = suggest(key.rsplit('/').next().unwrap_or(key), &names);
    if key.contains('/') {
        hint = format!("selectors see the machine's facts, not the Node's labels: {hint}");
    }
    Some(diagnostic(format!("{} is no fact, so its test {result}", quoted(key)), hint))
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
fn contradiction(key: &str, tests: &[&Test]) -> Option<&'static str> {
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
                let can_be = |value: &&String| !value.is_empty() || facts::tag_name(key).is_some();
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
