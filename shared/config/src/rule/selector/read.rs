//! A selector as the file has it.

use reconciler_model::names::quoted;
use serde_json::Value as Json;
use strum::{EnumString, VariantNames};

use super::key::Key;
use super::{Expression, Term, Test, lint};
use crate::read::problem::{Diagnostic, diagnostic, suggest};
use crate::read::yaml::Yaml;
use crate::read::{Reader, Shape, Word, section, whole};
use crate::semver::Constraint;

section! {
    #[derive(Default)]
    struct WrittenTerm {
        /// What to call the term in explanations.
        "name" => name: String,
        /// Tests that the machine must all pass.
        "matchExpressions" => expressions: Vec<Expression>,
    }
}

section! {
    #[derive(Default)]
    struct WrittenExpression {
        /// A fact about the machine, in any case, such as `nodeName`, `machineType`, `tags.NAME` or
        /// `pciDevices.10de`.
        "key" => key: String,
        /// The test. Only DoesNotExist passes when the fact is absent.
        "operator" => operator: Option<Operator>,
        /// One or more for In and NotIn; one for Gt, Lt, Regexp and Semver; none otherwise.
        "values" => values: Vec<String>,
    }
}

#[derive(Clone, Copy, Debug, EnumString, VariantNames)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    Regexp,
    Semver,
}

impl Word for Operator {}

impl Shape for Term {
    fn read(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<Self> {
        let WrittenTerm { name, expressions } = whole(key, yaml, reader)?;
        if expressions.is_empty() {
            let message = "a term without matchExpressions can never match";
            let hint = "add some, or remove nodeSelector to match every machine";
            return reader.error(yaml.line, diagnostic(message, hint));
        }
        lint::term(&expressions, reader);
        Some(Self { name, expressions })
    }

    fn schema() -> Json {
        WrittenTerm::schema()
    }
}

impl Shape for Expression {
    fn read(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<Self> {
        let WrittenExpression { key: name, operator, values } = whole(key, yaml, reader)?;
        let key = reader.accept(yaml.line, Key::parse(&name));
        let subject = format!("the test of {}", quoted(&name));
        let test = test(operator, values, reader).map_err(|diagnostic| diagnostic.about(&subject));
        let test = reader.accept(yaml.get("values").unwrap_or(yaml).line, test)?;
        let key = key?;
        let test = match (&key, test) {
            (Key::Devices(_), Test::Exists) => Test::Gt(0),
            (Key::Devices(_), Test::DoesNotExist) => Test::Lt(1),
            (_, test) => test,
        };
        Some(Self { name, key, line: yaml.line, test })
    }

    fn schema() -> Json {
        WrittenExpression::schema()
    }
}

fn test(
    operator: Option<Operator>,
    values: Vec<String>,
    reader: &mut Reader,
) -> Result<Test, Diagnostic> {
    let operator = operator
        .ok_or_else(|| diagnostic("it has no operator", suggest("", Operator::VARIANTS)))?;
    let number = |text: &str| {
        let hint = format!("{operator:?} compares whole numbers");
        text.parse()
            .map_err(|_| diagnostic(format!("{} is not a whole number", quoted(text)), hint))
    };
    let miscounted =
        |hint| Err(diagnostic(format!("{operator:?} cannot take {} values", values.len()), hint));
    match (operator, &values[..]) {
        (Operator::In | Operator::NotIn, []) => miscounted("give at least one"),
        (Operator::In, _) => Ok(Test::In(values.into_iter().collect())),
        (Operator::NotIn, _) => Ok(Test::NotIn(values.into_iter().collect())),
        (Operator::Exists, []) => Ok(Test::Exists),
        (Operator::DoesNotExist, []) => Ok(Test::DoesNotExist),
        (Operator::Exists | Operator::DoesNotExist, _) => miscounted("give none"),
        (Operator::Gt, [bound]) => number(bound).map(Test::Gt),
        (Operator::Lt, [bound]) => number(bound).map(Test::Lt),
        (Operator::Regexp, [pattern]) => reader
            .patterns
            .compile(pattern)
            .map(Test::Regexp)
            .map_err(|error| bad_regexp(pattern, error)),
        (Operator::Semver, [constraint]) => Constraint::parse(constraint).map(Test::Semver),
        _ => miscounted("give exactly one"),
    }
}

/// Names the operator, and recognises a shell's glob, which is the usual mistake.
fn bad_regexp(pattern: &str, error: Diagnostic) -> Diagnostic {
    let has_regexp_syntax = pattern.contains(['\\', '(', '^', '$', '+', '{']);
    let mut error = error.about("operator Regexp");
    if pattern.contains(['*', '?']) && !has_regexp_syntax {
        let regexp = pattern.replace('.', r"\.").replace('*', ".*").replace('?', ".");
        let regexp: String =
            regexp.chars().filter(|letter| !letter.is_control()).take(120).collect();
        error.hint +=
            &format!("; it looks like a glob, which as a regular expression is '^{regexp}$'");
    }
    error
}
