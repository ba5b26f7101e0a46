//! A selector as the file has it.

use reconciler_model::names::quoted;
use reconciler_yaml::Yaml;
use serde_json::Value as Json;

use super::key::OptionalKey;
use super::{Expression, Term, Test, lint};
use crate::read::problem::{Diagnostic, diagnostic};
use crate::read::{Reader, Shape, section, whole, words};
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
        /// A fact about the machine, in any case, such as `hostname`, `zone` or `tags.NAME`.
        /// Version 2 adds the optional facts, such as `machineType` or `pciDevices.10de`.
        "key" => key: String,
        /// The test. Only DoesNotExist passes when the fact is absent.
        "operator" => operator: Option<Operator>,
        /// One or more for In and NotIn; one for Gt, Lt, Regexp and Semver; none otherwise.
        "values" => values: Vec<String>,
    }
}

words! {
    enum Operator {
        "In" => In,
        "NotIn" => NotIn,
        "Exists" => Exists,
        "DoesNotExist" => DoesNotExist,
        "Gt" => Gt,
        "Lt" => Lt,
        "Regexp" => Regexp,
        "Semver" => Semver,
    }
}

impl Shape for Term {
    fn read(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<Self> {
        let WrittenTerm { name, expressions } = whole(key, yaml, reader)?;
        lint::term(yaml.line, &expressions, reader);
        Some(Self { name, expressions })
    }

    fn schema() -> Json {
        WrittenTerm::schema()
    }
}

impl Shape for Expression {
    fn read(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<Self> {
        let WrittenExpression { key, operator, values } = whole(key, yaml, reader)?;
        let test = test(operator, values, reader);
        let line = yaml.get("values").unwrap_or(yaml).line;
        let subject = format!("the test of {}", quoted(&key));
        let test = reader.accept(line, test.map_err(|diagnostic| diagnostic.about(&subject)))?;
        // In version 1 these keys are unknown, and a rule that never matched must not start to.
        let optional = OptionalKey::parse(&key).filter(|_| reader.is_version_2).transpose();
        let optional = reader.accept(yaml.line, optional)?;
        let test = match (optional.as_ref().is_some_and(OptionalKey::is_count), test) {
            (true, Test::Exists) => Test::Gt(0),
            (true, Test::DoesNotExist) => Test::Lt(1),
            (_, test) => test,
        };
        Some(Self { key, optional, line: yaml.line, test })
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
    let operator = operator.ok_or_else(|| {
        diagnostic(
            "it has no operator",
            "use one of In, NotIn, Exists, DoesNotExist, Gt, Lt, Regexp, Semver",
        )
    })?;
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
        let regexp: String = regexp.chars().filter(|c| !c.is_control()).take(120).collect();
        error.hint +=
            &format!("; it looks like a glob, which as a regular expression is '^{regexp}$'");
    }
    error
}
