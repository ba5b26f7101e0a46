//! Proves that a term can never match, or that it names a value which its fact never has.
//!
//! Every finding stops the config from loading, so whatever is uncertain passes.

use std::collections::BTreeMap;

use reconciler_model::names::{is_subdomain, quoted};

use super::key::Key;
use super::{Expression, Test};
use crate::read::Reader;
use crate::read::problem::{Diagnostic, diagnostic, suggest};
use crate::semver::Constraint;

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
const SWITCH: [&str; 2] = ["true", "false"];
/// Facts that every machine has by the time rules see it.
const ALWAYS_THERE: [&str; 7] =
    ["NodeName", "Hostname", "ProviderID", "Platform", "Spot", "MachineType", "TalosVersion"];
/// The search for contradictions tries each value on each test, so it covers only this many tests.
const MAX_TESTS: usize = 16;

pub(super) fn term(expressions: &[Expression], reader: &mut Reader) {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for expression in expressions {
        if reader.accept(expression.line, check_values(expression)).is_some() {
            by_key.entry(&expression.key).or_default().push(expression);
        }
    }
    for (key, same) in by_key {
        let tests: Vec<_> = same.iter().take(MAX_TESTS).map(|each| &each.test).collect();
        if let Some(why) = contradiction(key, &tests) {
            let message = format!("the term can never match, because of {}", quoted(&same[0].name));
            reader.error::<()>(same[0].line, diagnostic(message, why));
        }
    }
}

fn check_values(Expression { name, key, test, .. }: &Expression) -> Result<(), Diagnostic> {
    let (Test::In(values) | Test::NotIn(values)) = test else { return Ok(()) };
    values.iter().try_for_each(|value| match why_impossible(key, value) {
        Some(hint) => Err(diagnostic(format!("{} is never {}", quoted(name), quoted(value)), hint)),
        None => Ok(()),
    })
}

fn why_impossible(key: &Key, value: &str) -> Option<String> {
    let is_count = value.parse::<u64>().is_ok_and(|count| count.to_string() == value);
    let is_release = value.starts_with('v') && value.matches('.').count() >= 2;
    Some(match key {
        Key::Fact(_) if value.is_empty() => "an empty fact is absent, so use DoesNotExist".into(),
        Key::Fact("Hostname" | "NodeName") if value.contains(['*', '?']) => {
            "values are compared whole, so use Regexp for a pattern".into()
        }
        Key::Fact("NodeName") if !is_subdomain(value) => {
            "a Node's name has only lower-case letters, digits, '-' and '.'".into()
        }
        Key::Fact("Spot") if !SWITCH.contains(&value) => "spot is either true or false".into(),
        Key::Fact("MachineType") if !MACHINE_TYPES.contains(&value) => {
            suggest(value, &MACHINE_TYPES)
        }
        Key::Fact("Platform") if !PLATFORMS.contains(&value) => {
            format!("{} (test for a newer platform with Regexp)", suggest(value, &PLATFORMS))
        }
        Key::Fact("TalosVersion") if !is_release => {
            "write a whole version such as v1.12.6, or use Semver".into()
        }
        Key::Devices(_) if !is_count => "the fact is the number of devices".into(),
        _ => return None,
    })
}

/// Why no value of the fact passes all `tests`, if that can be told.
fn contradiction(key: &Key, tests: &[&Test]) -> Option<&'static str> {
    let absent = tests.iter().filter(|test| matches!(test, Test::DoesNotExist)).count();
    if absent > 0 && matches!(key, Key::Fact(name) if ALWAYS_THERE.contains(name)) {
        return Some("every machine has that fact");
    } else if absent > 0 {
        return (absent < tests.len()).then_some("only DoesNotExist passes on an absent fact");
    }
    let passes = |value: &str| tests.iter().all(|test| test.accepts(value) == Some(true));
    match key {
        Key::Fact("Spot") if !SWITCH.into_iter().any(passes) => {
            return Some("spot is either true or false");
        }
        Key::Fact("MachineType") if !MACHINE_TYPES.into_iter().any(passes) => {
            return Some("the type is either controlplane or worker");
        }
        _ => {}
    }
    let mut above = if matches!(key, Key::Devices(_)) { -1 } else { i128::MIN };
    let mut below = i128::MAX;
    let mut constraints = Vec::new();
    for test in tests {
        match test {
            Test::In(values) if !values.iter().any(|value| passes(value)) => {
                return Some("no value passes all its tests; for \"or\", use separate terms");
            }
            Test::Regexp(pattern) if !pattern.can_match(matches!(key, Key::Entry(..))) => {
                return Some("its pattern matches no value; check its ^ and $");
            }
            Test::Gt(_) | Test::Lt(_) if matches!(key, Key::Fact("Platform" | "TalosVersion")) => {
                return Some("that fact is never a whole number; for a version, use Semver");
            }
            Test::Gt(bound) => above = above.max((*bound).into()),
            Test::Lt(bound) => below = below.min((*bound).into()),
            Test::Semver(constraint) => constraints.push(constraint),
            _ => {}
        }
    }
    if !Constraint::can_all_hold(&constraints) {
        return Some("no version meets all its comparisons; for \"or\", write ||");
    }
    (above + 1 >= below).then_some("no possible number lies between its Gt and its Lt")
}
