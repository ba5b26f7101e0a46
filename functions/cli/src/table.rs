//! A report for people to read.

use std::collections::BTreeMap;

use reconciler_host::escape;
use reconciler_model::{Change, Report, Verdict};

/// That of the longest Node name. A certificate request's name has no limit, and may stick out.
const MAX_COLUMN_WIDTH: usize = 253;

/// A row for each object, with its details beneath, and a closing count.
pub fn report(report: &Report, dry_run: bool) -> Vec<String> {
    let width = |text: fn(&Verdict) -> &str| {
        let widths = report.results.iter().map(|v| escape(text(v)).chars().count());
        widths.filter(|width| *width <= MAX_COLUMN_WIDTH).fold(4, usize::max)
    };
    let (kinds, names) = (width(|v| v.kind.as_str()), width(|v| &v.name));
    let row = |kind: &str, name: &str, outcome: &str, detail: &str| {
        format!("{kind:kinds$}  {name:names$}  {outcome:11}  {detail}").trim_end().to_owned()
    };

    let mut lines = Vec::new();
    lines.extend((!report.results.is_empty()).then(|| row("KIND", "NAME", "OUTCOME", "DETAIL")));
    for verdict in &report.results {
        lines.push(row(
            verdict.kind.as_str(),
            &escape(&verdict.name),
            verdict.outcome.as_str(),
            &detail(verdict),
        ));
        if let Some(failure) = &verdict.error {
            lines.push(format!("    remedy: {}", failure.remedy));
        }
        if dry_run {
            lines.extend(verdict.changes.iter().map(|c| format!("    {}", change(c))));
        }
        lines
            .extend(verdict.drift.iter().map(|c| format!("    drift, not written: {}", change(c))));
    }
    lines.push(summary(report, dry_run));
    lines
}

/// One change on one line: `+` adds, `-` removes, `~` replaces.
pub fn change(Change { field, from, to }: &Change) -> String {
    match (from, to) {
        (Some(from), Some(to)) => format!("~ {field}: {from:?} -> {to:?}"),
        (Some(from), None) => format!("- {field}: {from:?}"),
        (None, to) => format!("+ {field}: {:?}", to.as_deref().unwrap_or_default()),
    }
}

fn detail(verdict: &Verdict) -> String {
    match (&verdict.error, &verdict.reason, verdict.changes.len()) {
        (Some(failure), ..) => {
            let hope = if failure.is_retryable() { " (retryable)" } else { "" };
            format!("{}{hope}: {}", failure.step.as_str(), failure.cause)
        }
        (None, Some(reason), _) => reason.clone(),
        (None, None, 0) => String::new(),
        (None, None, 1) => "1 change".into(),
        (None, None, count) => format!("{count} changes"),
    }
}

fn summary(report: &Report, dry_run: bool) -> String {
    let mut counts = BTreeMap::new();
    for verdict in &report.results {
        *counts.entry(verdict.outcome).or_insert(0) += 1;
    }
    let mut parts: Vec<_> =
        counts.iter().map(|(outcome, count)| format!("{count} {}", outcome.as_str())).collect();
    parts.extend(
        (report.remaining > 0).then(|| format!("{} remaining when time ran out", report.remaining)),
    );
    let counted = if parts.is_empty() { "nothing to do".into() } else { parts.join(", ") };
    if dry_run { format!("{counted} (dry run: nothing was written)") } else { counted }
}
