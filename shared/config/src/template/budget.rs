//! Limits on what templates may do for one Node.
//!
//! Work is counted in bytes handled rather than in time, so that a config gives the same answer on
//! every host. The library gives a function no context, so the run in progress is thread-local.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::sync::Arc;

use gotmpl::{Result, TemplateError, Value};

use super::Literals;
use crate::pattern::{self, Pattern};
use crate::read::problem::Diagnostic;

/// The maximum output of a template, or of a function in it. It equals the limit for all
/// annotations of a Node.
pub(super) const MAX_TEXT: usize = 256 << 10;
/// What any step costs, beyond its text.
const STEP: usize = 64;

thread_local! {
    static WORK_LEFT: Cell<usize> = const { Cell::new(0) };
    static LITERALS: RefCell<Literals> = RefCell::default();
}

/// Runs a template whose literal patterns are `literals`, and takes its work from `work_left`.
pub(super) fn during<T>(
    work_left: &Cell<usize>,
    literals: &Literals,
    run: impl FnOnce() -> T,
) -> T {
    WORK_LEFT.set(work_left.get());
    LITERALS.set(literals.clone());
    let result = run();
    work_left.set(WORK_LEFT.get());
    result
}

pub(super) fn spend(bytes: usize) -> Result<()> {
    let left = WORK_LEFT.get().checked_sub(bytes.saturating_add(STEP));
    WORK_LEFT.set(left.unwrap_or(0));
    left.map(drop).ok_or_else(|| {
        TemplateError::Exec("the templates do more work for one Node than the limit allows".into())
    })
}

/// Refuses to make a text of `length` bytes, if that is too much.
pub(super) fn allow(length: usize) -> Result<()> {
    if length > MAX_TEXT { Err(too_long()) } else { spend(length) }
}

/// Counts a value that a template uses. A list comes from the machine, and a large server's PCI
/// devices can exceed the limit for one text, so a list counts only as work.
pub(super) fn count(value: &Value) -> Result<()> {
    if matches!(value, Value::List(_)) { spend(size(value)) } else { allow(size(value)) }
}

pub(super) fn too_long() -> TemplateError {
    TemplateError::Exec("the template gives more than the limit of 256 KiB".into())
}

/// About how long `value` is when printed.
pub(super) fn size(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Map(map) => map.iter().map(|(key, value)| key.len() + 2 + size(value)).sum(),
        Value::List(list) => list.iter().map(|item| 1 + size(item)).sum(),
        _ => 0,
    }
}

/// The compiled pattern for `source`. Literals were compiled at load, so only a pattern that the
/// template computed is compiled here.
pub(super) fn pattern(source: &str) -> Result<Arc<Pattern>> {
    if let Some(literal) = LITERALS.with_borrow(|literals| literals.get(source).cloned()) {
        return Ok(literal);
    }
    spend(pattern::MAX_MEMORY / 4)?;
    Ok(Arc::new(Pattern::new(source)?))
}

impl From<Diagnostic> for TemplateError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Exec(diagnostic.to_string())
    }
}

/// A template's output, which stops at the limits.
#[derive(Default)]
pub(super) struct Output {
    pub(super) text: String,
    /// Why writing stopped, which `fmt::Error` cannot say.
    pub(super) error: Option<TemplateError>,
}

impl fmt::Write for Output {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fits = self.text.len() + text.len() <= MAX_TEXT;
        if let Err(error) = if fits { spend(text.len()) } else { Err(too_long()) } {
            self.error = Some(error);
            return Err(fmt::Error);
        }
        self.text += text;
        Ok(())
    }
}
