//! Go templates, through gotmpl.
//!
//! The library parses and executes templates. [`prepare`] finds mistakes when the config is loaded,
//! where the library would find them only at the first Node. [`functions`] has the functions that
//! templates can call, and [`budget`] limits the time and memory of a run.

mod budget;
mod functions;
mod prepare;
#[cfg(test)]
mod tests;
mod trace;

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::{Arc, LazyLock};

use gotmpl::parse::{DefineNode, ListNode, Node, Parser};
use gotmpl::{MissingKey, TemplateError};
use reconciler_model::OptionalFact;

use crate::pattern::Pattern;
use crate::read::Reader;
use crate::read::problem::{Diagnostic, diagnostic};
use crate::{Facts, RuleError};
pub use trace::EmptyFacts;

/// The parser recurses for each `else if` with no limit of its own.
const MAX_ACTIONS: usize = 200;
const MAX_SOURCE: usize = 64 << 10;
/// A compiled template takes up to 200 times the memory of its source.
const MAX_TOTAL_SOURCE: usize = 256 << 10;
/// The name of the template itself, among those that it defines.
const MAIN: &str = "\0";

/// Clones share the table of functions.
static ENGINE: LazyLock<gotmpl::Template> = LazyLock::new(|| {
    gotmpl::Template::new("").missing_key(MissingKey::Error).funcs(functions::all())
});

/// The patterns that appear in a template as literals.
type Literals = Arc<HashMap<Arc<str>, Arc<Pattern>>>;

/// A compiled value.
pub(crate) enum Template {
    Constant(String),
    /// Text with actions, and the optional facts that they name.
    Program(Box<gotmpl::Template>, Literals, BTreeSet<OptionalFact>),
}

impl Template {
    /// Compiles `source`, and also returns its warnings.
    pub(crate) fn compile(
        source: &str,
        reader: &mut Reader,
    ) -> Result<(Self, Vec<Diagnostic>), Diagnostic> {
        let actions = source.matches("{{").count();
        if actions == 0 {
            return Ok((Self::Constant(source.to_owned()), Vec::new()));
        }
        if actions > MAX_ACTIONS || source.len() > MAX_SOURCE {
            let message = format!("the template has more than {MAX_ACTIONS} actions or 64 KiB");
            return Err(diagnostic(message, "split it into several rules"));
        }
        reader.template_bytes += source.len();
        if reader.template_bytes > MAX_TOTAL_SOURCE {
            let message = "the config's templates are longer than 256 KiB together";
            return Err(diagnostic(message, "use fewer or shorter ones; each alias counts"));
        }
        let (main, defined) = parse(source)?;
        let prepared = prepare::trees(main, defined, reader)?;
        let trees = prepared.trees.into_iter();
        let engine =
            trees.fold(ENGINE.clone(), |engine, (name, tree)| engine.add_parse_tree(&name, tree));
        let literals = Arc::new(prepared.literals);
        Ok((Self::Program(Box::new(engine), literals, prepared.optional_facts), prepared.warnings))
    }

    /// The text for one machine. Facts are only ever data: nothing is parsed here.
    pub(crate) fn render(&self, facts: &Facts) -> Result<(String, EmptyFacts), RuleError> {
        let (engine, literals, optional) = match self {
            Self::Constant(text) => return Ok((text.clone(), EmptyFacts::None)),
            Self::Program(engine, literals, optional) => (engine, literals, optional),
        };
        for fact in optional {
            facts.value(fact.name())?;
        }
        let mut output = budget::Output::default();
        let run = || engine.execute_template_fmt(&mut output, MAIN, &facts.dot);
        match trace::during(|| budget::during(&facts.work_left, literals, run)) {
            (Ok(()), empty_facts) => Ok((output.text, empty_facts)),
            (Err(error), _) => Err(RuleError(describe(output.error.unwrap_or(error)))),
        }
    }
}

impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Template")
    }
}

/// The library accepts a missing `{{ end }}`, and drops everything after a stray one. To detect
/// both, we append a marker to the source, and check that it is the last text at the top level.
fn parse(source: &str) -> Result<(ListNode, Vec<DefineNode>), Diagnostic> {
    let mark = ('\u{f0000}'..=char::MAX).find(|mark| !source.contains(*mark));
    let mark = mark.unwrap_or_default();
    let marked = format!("{source}{mark}");
    let (mut main, defined) = Parser::new(&marked, "{{", "}}").and_then(Parser::parse).map_err(|error| {
        let hint = r#"write it as for Go's text/template, with text in "double quotes" or `backticks`, and \\ for a backslash in double quotes"#;
        diagnostic(format!("bad template: {}", describe(error).replace(mark, "")), hint)
    })?;
    if let Some(Node::Text(last)) = main.nodes.last_mut()
        && let Some(text) = last.text.strip_suffix(mark)
    {
        last.text = text.into();
        return Ok((main, defined));
    }
    Err(diagnostic(
        "the template's {{ end }} and {{ else }} do not pair up",
        "close each if, with and range with one {{ end }}",
    ))
}

/// On one line, and short: the library's messages can quote a value.
fn describe(error: TemplateError) -> String {
    let text = match error {
        TemplateError::Parse { message, .. }
        | TemplateError::Lex { message, .. }
        | TemplateError::Exec(message) => message,
        other => other.to_string(),
    };
    text.replace(char::is_control, " ").chars().take(400).collect()
}
