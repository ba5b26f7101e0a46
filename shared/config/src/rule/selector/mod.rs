//! A rule's `nodeSelector`, which tests a machine's facts and never a Node's labels.

mod key;
mod lint;
mod read;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use reconciler_model::OptionalFact;
use reconciler_model::names::quoted;

use self::key::Key;
use super::RuleError;
use crate::Facts;
use crate::pattern::Pattern;
use crate::semver::{Constraint, Version};

/// Expressions that must all hold.
#[derive(Debug)]
pub struct Term {
    /// What the file calls it. May be empty.
    pub name: String,
    /// Its `matchExpressions`. There is at least one.
    pub expressions: Vec<Expression>,
}

impl Term {
    /// Whether the term matches. As in upstream, an expression that cannot be evaluated is an error
    /// even if another one is false.
    pub fn matches(&self, facts: &Facts) -> Result<bool, RuleError> {
        let mut tests = self.expressions.iter().map(|expression| expression.holds(facts));
        tests.try_fold(true, |all, holds| Ok(holds? && all))
    }
}

/// A test of one fact.
#[derive(Debug)]
pub struct Expression {
    /// The key as it is written.
    name: String,
    key: Key,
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
    Semver(Constraint),
}

impl Expression {
    /// Whether the machine passes the test, or why the test cannot be made.
    pub fn holds(&self, facts: &Facts) -> Result<bool, RuleError> {
        let Some(fact) = self.fact(facts)? else {
            return Ok(matches!(self.test, Test::DoesNotExist));
        };
        self.test.accepts(&fact).ok_or_else(|| {
            let is_semver = matches!(self.test, Test::Semver(_));
            let wanted = if is_semver { "semantic version" } else { "whole number" };
            RuleError(format!("{self}: the fact is {}, which is not a {wanted}", quoted(&fact)))
        })
    }

    /// The value that is tested, or `None` if it is absent. It fails if the fact was not read.
    pub fn fact(&self, facts: &Facts) -> Result<Option<String>, RuleError> {
        self.key.value(facts)
    }

    pub(super) fn uses(&self, fact: OptionalFact) -> bool {
        self.key.fact() == fact.name()
    }
}

impl Test {
    /// Whether a fact that is present passes. `None` if the test needs a number or a version, and
    /// the fact is not one.
    fn accepts(&self, fact: &str) -> Option<bool> {
        Some(match self {
            Self::In(values) => values.contains(fact),
            Self::NotIn(values) => !values.contains(fact),
            Self::Exists => true,
            Self::DoesNotExist => false,
            Self::Gt(bound) => fact.parse::<i64>().ok()? > *bound,
            Self::Lt(bound) => fact.parse::<i64>().ok()? < *bound,
            Self::Regexp(pattern) => pattern.is_match(fact),
            Self::Semver(constraint) => constraint.allows(&Version::parse(fact)?),
        })
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.name.escape_debug())?;
        match &self.test {
            Test::In(values) => write!(f, "In {:?}", Vec::from_iter(values)),
            Test::NotIn(values) => write!(f, "NotIn {:?}", Vec::from_iter(values)),
            Test::Exists => f.write_str("Exists"),
            Test::DoesNotExist => f.write_str("DoesNotExist"),
            Test::Gt(bound) => write!(f, "Gt {bound}"),
            Test::Lt(bound) => write!(f, "Lt {bound}"),
            Test::Regexp(pattern) => write!(f, "Regexp {pattern}"),
            Test::Semver(constraint) => write!(f, "Semver {constraint}"),
        }
    }
}
