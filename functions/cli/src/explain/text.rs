//! An explanation for people to read.

use reconciler_model::Change;
use reconciler_plan::{AddressExplanation, Explanation, RuleExplanation, TermExplanation};

pub fn explanation(explained: &Explanation) -> Vec<String> {
    let mut lines = vec![format!("Node {}", explained.node)];
    let mut section = |title: &str, body: Vec<String>| {
        if !body.is_empty() {
            lines.extend([String::new(), title.into()]);
            lines.extend(body.iter().map(|line| format!("  {}", line.trim_end())));
        }
    };
    section("Facts", facts(explained));
    section("Rules", explained.rules.iter().flat_map(rule).collect());
    section("Addresses", addresses(&explained.addresses));
    section("Notes", explained.notes.clone());
    section("Drift, not written", explained.drift.iter().map(ToString::to_string).collect());
    match (&explained.skipped, &explained.error) {
        (Some(reason), _) => section("Skipped", vec![reason.clone()]),
        (None, Some(failure)) => {
            let title = if failure.is_retryable() { "Fails, for now" } else { "Fails" };
            let cause = format!("{}: {}", failure.step.as_str(), failure.cause);
            section(title, vec![cause, format!("remedy: {}", failure.remedy)]);
        }
        (None, None) if explained.changes.is_empty() => section("Changes", vec!["none".into()]),
        (None, None) => section("Changes", Change::lines(&explained.changes)),
    }
    lines
}

fn facts(explained: &Explanation) -> Vec<String> {
    let mut empty = Vec::new();
    let mut set = Vec::new();
    for (name, value) in &explained.facts {
        if value.is_empty() && !name.contains('.') {
            empty.push(name.as_str());
        } else {
            set.push(format!(".{:14}  {value:?}", name.escape_debug().to_string()));
        }
    }
    set.extend((!empty.is_empty()).then(|| format!("empty: {}", empty.join(", "))));
    set
}

fn rule(explained: &RuleExplanation) -> Vec<String> {
    let result = match (explained.matched, &explained.error) {
        (_, Some(_)) => "fails",
        (true, None) if explained.terms.is_empty() => "matches, as it has no nodeSelector",
        (true, None) => "matches",
        (false, None) => "does not match",
    };
    let mut lines = vec![format!("{} (line {}) {result}", explained.rule, explained.line)];
    lines.extend(
        (1..).zip(&explained.terms).flat_map(|(number, explained)| term(number, explained)),
    );
    lines.extend(
        explained.sets.iter().map(|(target, value)| format!("  sets {target} to {value:?}")),
    );
    lines.extend(explained.error.iter().map(|error| format!("  {error}")));
    lines
}

fn term(number: usize, explained: &TermExplanation) -> Vec<String> {
    let name =
        if explained.name.is_empty() { String::new() } else { format!(" {:?}", explained.name) };
    let result = if explained.matched { "matches" } else { "does not match" };
    let tests = explained.tests.iter().map(|test| {
        let passed = if test.passed { "yes" } else { "no " };
        let fact = test.fact.as_ref().map_or("absent".into(), |fact| format!("{fact:?}"));
        format!("    {passed}  {}: the fact is {fact}", test.test)
    });
    [format!("  term {number}{name} {result}")].into_iter().chain(tests).collect()
}

fn addresses(addresses: &[AddressExplanation]) -> Vec<String> {
    let place = |AddressExplanation { address, link, .. }: &_| {
        format!("{address} on {}", link.escape_debug())
    };
    let width = addresses.iter().map(|address| place(address).len()).max().unwrap_or(0).min(72);
    let line = |address: &AddressExplanation| {
        let verdict = if address.kept { "kept" } else { "dropped" };
        format!("{verdict:7}  {:width$}  {}", place(address), address.reason)
    };
    addresses.iter().map(line).collect()
}
