//! A rule's `nodeSelector`, which tests a machine's facts and never a Node's labels.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use reconciler_model::names::quoted;
use reconciler_yaml::Yaml;
use serde_json::Value as Json;

use crate::pattern::Pattern;
use crate::problem::{Flaw, flaw};
use crate::shape::{Reader, Shape, section, whole, words};
use crate::{Facts, lint};

/// Expressions that must all hold.
#[derive(Debug)]
pub struct Term {
    /// What the file calls it. May be empty.
    pub name: String,
    /// Its `matchExpressions`. A term without any matches nothing.
    pub expressions: Vec<Expression>,
}

impl Term {
    /// Whether the term matches. As upstream, a test that cannot be made fails even beside a false one.
    pub fn matches(&self, facts: &Facts<'_>) -> Result<bool, String> {
        let mut tests = self.expressions.iter().map(|expression| expression.holds(facts));
        tests.try_fold(!self.expressions.is_empty(), |all, holds| Ok(holds? && all))
    }
}

/// A test of one fact.
#[derive(Debug)]
pub struct Expression {
    /// The fact's name, as written.
    pub key: String,
    pub(crate) line: usize,
    pub(crate) test: Test,
}

#[derive(Debug)]
pub(crate) enum Test {
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    DoesNotExist,
    Gt(i64),
    Lt(i64),
    Regexp(Arc<Pattern>),
}

impl Expression {
    /// Whether the machine passes the test, or why the test cannot be made.
    pub fn holds(&self, facts: &Facts<'_>) -> Result<bool, String> {
        let Some(fact) = facts.get(&self.key) else {
            return Ok(matches!(self.test, Test::DoesNotExist));
        };
        (self.test.accepts(fact)).ok_or_else(|| {
            format!("{self}: the fact is {}, which is no whole number", quoted(fact))
        })
    }
}

impl Test {
    /// Whether a fact that is present passes. `None` if it had to be a number and is not.
    pub(crate) fn accepts(&self, fact: &str) -> Option<bool> {
        Some(match self {
            Self::In(values) => values.contains(fact),
            Self::NotIn(values) => !values.contains(fact),
            Self::Exists => true,
            Self::DoesNotExist => false,
            Self::Gt(bound) => fact.parse::<i64>().ok()? > *bound,
            Self::Lt(bound) => fact.parse::<i64>().ok()? < *bound,
            Self::Regexp(pattern) => pattern.is_match(fact),
        })
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.key.escape_debug())?;
        match &self.test {
            Test::In(values) => write!(f, "In {:?}", Vec::from_iter(values)),
            Test::NotIn(values) => write!(f, "NotIn {:?}", Vec::from_iter(values)),
            Test::Exists => f.write_str("Exists"),
            Test::DoesNotExist => f.write_str("DoesNotExist"),
            Test::Gt(bound) => write!(f, "Gt {bound}"),
            Test::Lt(bound) => write!(f, "Lt {bound}"),
            Test::Regexp(pattern) => write!(f, "Regexp {pattern}"),
        }
    }
}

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
        /// A fact about the machine, in any case: `hostname`, `platform`, `zone`, `tags.NAME`...
        "key" => key: String,
        /// The test. Only DoesNotExist passes when the fact is absent.
        "operator" => operator: Option<Operator>,
        /// One or more for In and NotIn; one for Gt, Lt and Regexp; none otherwise.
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
        let test = reader.accept(line, test.map_err(|flaw| flaw.about(&subject)))?;
        Some(Self { key, line: yaml.line, test })
    }

    fn schema() -> Json {
        WrittenExpression::schema()
    }
}

fn test(
    operator: Option<Operator>,
    values: Vec<String>,
    reader: &mut Reader,
) -> Result<Test, Flaw> {
    let operator = operator.ok_or_else(|| {
        flaw("it has no operator", "use one of In, NotIn, Exists, DoesNotExist, Gt, Lt, Regexp")
    })?;
    let number = |text: &str| {
        let hint = format!("{operator:?} compares whole numbers");
        text.parse().map_err(|_| flaw(format!("{} is no whole number", quoted(text)), hint))
    };
    let miscounted =
        |hint| Err(flaw(format!("{operator:?} cannot take {} values", values.len()), hint));
    match (operator, &values[..]) {
        (Operator::In | Operator::NotIn, []) => miscounted("give at least one"),
        (Operator::In, _) => Ok(Test::In(values.into_iter().collect())),
        (Operator::NotIn, _) => Ok(Test::NotIn(values.into_iter().collect())),
        (Operator::Exists, []) => Ok(Test::Exists),
        (Operator::DoesNotExist, []) => Ok(Test::DoesNotExist),
        (Operator::Exists | Operator::DoesNotExist, _) => miscounted("give none"),
        (Operator::Gt, [bound]) => number(bound).map(Test::Gt),
        (Operator::Lt, [bound]) => number(bound).map(Test::Lt),
        (Operator::Regexp, [pattern]) => reader.patterns.compile(pattern).map(Test::Regexp),
        _ => miscounted("give exactly one"),
    }
}
