//! Semantic versions and constraints, with the syntax and the meaning that they have in Helm.
//!
//! The `semver` crate follows Cargo instead: it has no `||`, `!=` or `v`, and `1.2` means `^1.2`.

use std::collections::BTreeMap;
use std::fmt;

use gotmpl::Value;
use reconciler_model::names::quoted;

use crate::read::problem::{Diagnostic, diagnostic};

/// The fields of what the template function `semver` returns.
pub(crate) const FIELDS: [&str; 7] =
    ["Major", "Minor", "Patch", "Prerelease", "Metadata", "Original", "String"];

/// The search for a version that meets some constraints takes quadratic time.
const MAX_BOUNDS: usize = 64;

/// A version. In a constraint, it may lack numbers: `1.12` and `1.12.x` both have two.
#[derive(Debug, Default)]
pub(crate) struct Version {
    /// Major, minor and patch. A missing number is 0.
    numbers: [u32; 3],
    /// How many of the numbers were given.
    given: usize,
    prerelease: String,
    metadata: String,
}

impl Version {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        Self::parse_with(text, &[])
    }

    fn parse_with(text: &str, wildcards: &[&str]) -> Option<Self> {
        let (text, metadata) = split_suffix(text.strip_prefix('v').unwrap_or(text), '+')?;
        let (text, prerelease) = split_suffix(text, '-')?;
        let parts: Vec<_> = text.split('.').collect();
        let given = parts.iter().take_while(|part| !wildcards.contains(part)).count();
        if parts.len() > 3 || !parts[given..].iter().all(|part| wildcards.contains(part)) {
            return None;
        }
        let mut numbers = [0; 3];
        for (number, part) in numbers.iter_mut().zip(&parts[..given]) {
            *number = part.parse().ok()?;
        }
        Some(Self { numbers, given, prerelease: prerelease.into(), metadata: metadata.into() })
    }

    /// A prerelease comes before its release. Within a prerelease, numbers come before words.
    fn precedence(&self) -> impl Ord {
        let identifiers =
            self.prerelease.split('.').map(|word| word.parse::<u64>().map_err(|_| word));
        (self.numbers, self.prerelease.is_empty(), Vec::from_iter(identifiers))
    }

    /// The version for templates, with the [`FIELDS`].
    pub(crate) fn to_value(&self, original: &str) -> Value {
        let [major, minor, patch] = self.numbers;
        let mut canonical = format!("{major}.{minor}.{patch}");
        for (separator, suffix) in [("-", &self.prerelease), ("+", &self.metadata)] {
            canonical.extend([separator, suffix].into_iter().filter(|_| !suffix.is_empty()));
        }
        let numbers = self.numbers.map(|number| Value::Int(number.into()));
        let texts = [&self.prerelease, &self.metadata, original, &canonical].map(Value::from);
        let names = FIELDS.into_iter().map(String::from);
        BTreeMap::from_iter(names.zip(numbers.into_iter().chain(texts))).into()
    }
}

/// The text of `value`, if [`Version::to_value`] made it. No fact is a map that holds a number.
pub(crate) fn text_of(value: &Value) -> Option<&Value> {
    value.field("Major")?.as_int().and(value.field("String"))
}

/// Splits off what follows `separator`, which must be identifiers with dots between them.
fn split_suffix(text: &str, separator: char) -> Option<(&str, &str)> {
    let Some((rest, suffix)) = text.split_once(separator) else { return Some((text, "")) };
    let is_identifier = |word: &str| {
        !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    suffix.split('.').all(is_identifier).then_some((rest, suffix))
}

#[derive(Debug, strum::EnumString)]
enum Operator {
    #[strum(serialize = "=")]
    Equal,
    #[strum(serialize = "!=")]
    NotEqual,
    #[strum(serialize = ">")]
    Greater,
    #[strum(serialize = "<")]
    Less,
    #[strum(serialize = ">=", serialize = "=>")]
    AtLeast,
    #[strum(serialize = "<=", serialize = "=<")]
    AtMost,
    #[strum(serialize = "~", serialize = "~>")]
    Tilde,
    #[strum(serialize = "^")]
    Caret,
}

#[derive(Debug)]
struct Comparison(Operator, Version);

impl Comparison {
    fn allows(&self, version: &Version) -> bool {
        let Self(operator, bound) = self;
        let exact = version.precedence().cmp(&bound.precedence());
        let leading = |count: usize| version.numbers[..count].cmp(&bound.numbers[..count]);
        // A partial bound such as `1.12` stands for every version that starts with its numbers.
        let loose = if bound.given == 3 { exact } else { leading(bound.given) };
        match operator {
            Operator::Equal => exact.is_ge() && loose.is_eq(),
            Operator::NotEqual => loose.is_ne(),
            Operator::Greater => loose.is_gt(),
            Operator::Less => exact.is_lt(),
            Operator::AtLeast => exact.is_ge(),
            Operator::AtMost => loose.is_le(),
            Operator::Tilde => exact.is_ge() && leading(bound.given.min(2)).is_eq(),
            Operator::Caret => {
                let zeros = bound.numbers.iter().take_while(|number| **number == 0).count();
                exact.is_ge() && leading(bound.given.min(zeros + 1)).is_eq()
            }
        }
    }
}

/// Alternatives with `||` between them. In each, all comparisons must hold: `>=1.10, <1.13`.
#[derive(Debug)]
pub(crate) struct Constraint {
    source: String,
    alternatives: Vec<Vec<Comparison>>,
}

impl Constraint {
    pub(crate) fn parse(source: &str) -> Result<Self, Diagnostic> {
        let alternatives = source.split("||").map(comparisons).collect::<Option<_>>();
        let alternatives = alternatives.ok_or_else(|| {
            let message = format!("{} is not a version constraint", quoted(source));
            diagnostic(message, "write it as for Helm, such as >=1.12 or >=1.10, <1.13")
        })?;
        Ok(Self { source: source.into(), alternatives })
    }

    /// False only if no version meets all `constraints`. The lowest release that does is 0.0.0, a
    /// bound, or the next patch, minor or major release after a bound.
    pub(crate) fn can_all_hold(constraints: &[&Self]) -> bool {
        let comparisons = constraints.iter().flat_map(|each| &each.alternatives).flatten();
        let bounds: Vec<_> = comparisons.map(|Comparison(_, bound)| bound).collect();
        if bounds.len() > MAX_BOUNDS || bounds.iter().any(|bound| !bound.prerelease.is_empty()) {
            return true;
        }
        let candidates = bounds.iter().flat_map(|bound| {
            let [major, minor, patch] = bound.numbers;
            let next = bound.numbers.map(|number| number.saturating_add(1));
            [[major, minor, patch], [major, minor, next[2]], [major, next[1], 0], [next[0], 0, 0]]
        });
        candidates.chain([[0; 3]]).any(|numbers| {
            let version = Version { numbers, ..Version::default() };
            constraints.iter().all(|constraint| constraint.allows(&version))
        })
    }

    /// A prerelease passes only an alternative that mentions one, such as `>=1.12-0`.
    pub(crate) fn allows(&self, version: &Version) -> bool {
        self.alternatives.iter().any(|all| {
            let takes_prereleases =
                all.iter().any(|Comparison(_, bound)| !bound.prerelease.is_empty());
            (takes_prereleases || version.prerelease.is_empty())
                && all.iter().all(|comparison| comparison.allows(version))
        })
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.source)
    }
}

fn comparisons(text: &str) -> Option<Vec<Comparison>> {
    let is_separator = |c: char| c == ',' || c.is_whitespace();
    let mut words = text.split(is_separator).filter(|word| !word.is_empty()).peekable();
    let bound = |text: &str| Version::parse_with(text, &["x", "X", "*"]);
    let mut all = Vec::new();
    while let Some(word) = words.next() {
        let version = word.trim_start_matches(['<', '>', '=', '!', '~', '^']);
        let comparison = match word.strip_suffix(version)? {
            "" if words.next_if_eq(&"-").is_some() => {
                all.push(Comparison(Operator::AtLeast, bound(version)?));
                Comparison(Operator::AtMost, bound(words.next()?)?)
            }
            "" => Comparison(Operator::Equal, bound(version)?),
            sign if version.is_empty() => Comparison(sign.parse().ok()?, bound(words.next()?)?),
            sign => Comparison(sign.parse().ok()?, bound(version)?),
        };
        all.push(comparison);
    }
    (!all.is_empty()).then_some(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constraints_mean_what_they_do_in_helm() {
        for (constraint, allowed, refused) in [
            (">=1.12", "v1.12.0 1.13.2 2", "v1.11.9 v1.13.0-rc.1"),
            (">= 1.12-0", "v1.12.0-alpha.1 v1.13.0-rc.1 v1.12.0", "v1.11.9"),
            (">1.12", "1.13.0", "1.12.6"),
            ("<=1.12", "1.12.6 1.9.0", "1.13.0"),
            ("1.12.x", "1.12.0 1.12.6+a", "1.13.0 1.11.0"),
            ("!=1.12", "1.13.0", "1.12.6"),
            ("~1.12.3", "1.12.6", "1.12.2 1.13.0"),
            ("^1.12", "1.14.0", "2.0.0 1.11.0"),
            ("^0.2.3", "0.2.9", "0.3.0"),
            (">=1.10, <1.12 || 1.13.1", "1.11.5 1.13.1", "1.12.0 1.13.2"),
            ("1.10 - 1.12", "1.10.0 1.12.6", "1.9.9 1.13.0"),
            (">v1.14.0-beta.2", "1.14.0-beta.10 1.14.0-rc.0 1.14.0", "1.14.0-beta.2 1.14.0-9"),
        ] {
            let parsed = Constraint::parse(constraint).unwrap();
            let allows = |version| parsed.allows(&Version::parse(version).unwrap());
            assert!(allowed.split(' ').all(allows), "{constraint}");
            assert!(!refused.split(' ').any(allows), "{constraint}");
        }
    }

    #[test]
    fn malformed_text_is_refused() {
        for text in ["", "1.", "1.2.3.4", "1.x", "1-", "1-a..b", "Talos (v1.2.3)", "99999999999"] {
            assert!(Version::parse(text).is_none(), "{text}");
        }
        for text in ["", ">=", "1 ||", "1 -", "==1", ">=1.x.2", "latest"] {
            assert!(Constraint::parse(text).is_err(), "{text}");
        }
    }
}
