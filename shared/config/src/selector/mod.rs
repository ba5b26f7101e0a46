//! A rule's `nodeSelector`, which tests a machine's facts and never a Node's labels.

mod lint;
mod read;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use reconciler_model::names::quoted;

use crate::Facts;
use crate::pattern::Pattern;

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
    line: usize,
    test: Test,
}

#[derive(Debug)]
enum Test {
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
    fn accepts(&self, fact: &str) -> Option<bool> {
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
