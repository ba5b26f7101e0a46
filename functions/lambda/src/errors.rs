//! The errors of an invocation. Users match on the error types, so their names must not change.

use lambda_runtime::Diagnostic;
use reconciler_model::{Outcome, Report, Step};
use serde_json::json;

/// Keeps a message well within what Lambda passes on.
const MAX_RESULTS: usize = 100;

fn error(kind: &str, message: impl ToString) -> Diagnostic {
    Diagnostic { error_type: kind.to_owned(), error_message: message.to_string() }
}

pub fn bad_settings(problem: impl ToString) -> Diagnostic {
    error("BadSettings", problem)
}

pub fn bad_payload(problem: impl ToString) -> Diagnostic {
    // A parser quotes the value that it refused, which can be as long as the payload.
    error("BadPayload", problem.to_string().chars().take(600).collect::<String>())
}

/// Fails if the config or the credentials could not be loaded.
pub fn ensure_loaded(report: &Report) -> Result<(), Diagnostic> {
    let mut failures = report.results.iter().filter_map(|result| result.error.as_ref());
    failures
        .find(|failure| failure.step == Step::Load)
        .map_or(Ok(()), |failure| Err(error("LoadFailed", failure)))
}

/// Fails if a sweep could not find its objects.
pub fn ensure_listed(report: &Report) -> Result<(), Diagnostic> {
    ensure_loaded(report)?;
    let lists = report.results.iter().filter(|result| result.kind.is_list());
    let mut failures = lists.filter_map(|result| result.error.as_ref());
    failures.next().map_or(Ok(()), |failure| Err(error("ListFailed", failure)))
}

/// Fails unless every object was reconciled. The message is the report, with failures first.
pub fn ensure_done(report: &Report) -> Result<(), Diagnostic> {
    ensure_listed(report)?;
    if report.is_success() {
        return Ok(());
    }
    let mut results = Vec::from_iter(&report.results);
    results.sort_by_key(|result| result.outcome != Outcome::Failed);
    results.truncate(MAX_RESULTS);
    let has_failed = results.first().is_some_and(|result| result.outcome == Outcome::Failed);
    let kind = if has_failed { "ObjectFailed" } else { "TimeRanOut" };
    Err(error(kind, json!({"results": results, "remaining": report.remaining})))
}
