//! A report for people to read.

use std::collections::BTreeMap;

use reconciler_core::Counts;
use reconciler_host::escape;
use reconciler_model::{Change, ObjectResult, Outcome, Report};

/// The maximum length of a Node's name. A certificate request's name has no limit, and may overflow
/// the column.
const MAX_COLUMN_WIDTH: usize = 253;

#[derive(Clone, Copy)]
pub struct Layout {
    /// Whether nothing was written, so that each change is shown.
    pub dry_run: bool,
    /// Whether unchanged Nodes are only counted, and get no row.
    pub folds_unchanged: bool,
}

/// Renders a row for each object, with its details below it, and a summary line.
pub fn report(report: &Report, Layout { dry_run, folds_unchanged }: Layout) -> Vec<String> {
    let is_plain = |result: &ObjectResult| {
        result.outcome == Outcome::Unchanged && result.reasons.is_empty() && result.drift.is_empty()
    };
    let shown = Vec::from_iter(
        report.results.iter().filter(|result| !(folds_unchanged && is_plain(result))),
    );
    let width = |text: fn(&ObjectResult) -> &str| {
        let widths = shown.iter().map(|result| escape(text(result)).chars().count());
        widths.filter(|width| *width <= MAX_COLUMN_WIDTH).fold(4, usize::max)
    };
    let kinds = width(|result| result.kind.as_str());
    let names = width(|result| &result.name);
    let row = |kind: &str, name: &str, outcome: &str, detail: &str| {
        format!("{kind:kinds$}  {name:names$}  {outcome:11}  {detail}").trim_end().to_owned()
    };

    let mut lines = Vec::new();
    lines.extend((!shown.is_empty()).then(|| row("KIND", "NAME", "OUTCOME", "DETAIL")));
    for result in &shown {
        let name = escape(&result.name);
        lines.push(row(result.kind.as_str(), &name, result.outcome.as_str(), &detail(result)));
        if let Some(failure) = &result.error {
            lines.push(format!("    remedy: {}", failure.remedy));
            // The row shows only the failure's cause.
            let warnings = result.reasons.iter().skip(1);
            lines.extend(warnings.map(|warning| format!("    warning: {warning}")));
        }
        if dry_run {
            lines.extend(Change::lines(&result.changes).iter().map(|line| format!("    {line}")));
        }
        lines.extend(result.drift.iter().map(|change| format!("    drift, not written: {change}")));
    }
    lines.push(summary(report, dry_run));
    lines
}

fn detail(result: &ObjectResult) -> String {
    match (&result.error, result.reason(), Change::lines(&result.changes).len()) {
        (Some(failure), ..) if result.is_unreachable() => failure.cause.clone(),
        (Some(failure), ..) => {
            let suffix = if failure.is_retryable() { " (retryable)" } else { "" };
            format!("{}{suffix}: {}", failure.step.as_str(), failure.cause)
        }
        (None, Some(reason), _) => reason,
        (None, None, 0) => String::new(),
        (None, None, 1) => "1 change".into(),
        (None, None, count) => format!("{count} changes"),
    }
}

fn summary(report: &Report, dry_run: bool) -> String {
    let mut counts = BTreeMap::new();
    for result in report.results.iter().filter(|result| !result.is_unreachable()) {
        *counts.entry(result.outcome).or_insert(0) += 1;
    }
    let mut parts: Vec<_> =
        counts.iter().map(|(outcome, count)| format!("{count} {}", outcome.as_str())).collect();
    let Counts { unreachable, drifting, remaining, .. } = Counts::of(report);
    let others = [
        (unreachable, "unreachable"),
        (drifting, "with drift"),
        (remaining, "remaining when time ran out"),
    ];
    let others = others.iter().filter(|(count, _)| *count > 0);
    parts.extend(others.map(|(count, what)| format!("{count} {what}")));
    let counted = if parts.is_empty() { "nothing to do".into() } else { parts.join(", ") };
    if dry_run { format!("{counted} (dry run: nothing was written)") } else { counted }
}
