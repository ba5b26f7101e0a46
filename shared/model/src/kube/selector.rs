//! Kubernetes label selectors, as written after `kubectl -l`.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::StringMap;
use crate::names::{check_key, check_value, quoted};

/// A parsed label selector. The empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Selector {
    text: String,
    requirements: Vec<(String, Test)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{} is not a label selector: {why}", quoted(.text))]
pub struct InvalidSelector {
    text: String,
    why: &'static str,
}

impl Selector {
    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &StringMap) -> bool {
        self.requirements.iter().all(|(key, test)| {
            let value = labels.get(key);
            let number = || value.and_then(|value| value.parse::<i64>().ok());
            match test {
                Test::In(values) => value.is_some_and(|value| values.contains(value)),
                Test::NotIn(values) => !value.is_some_and(|value| values.contains(value)),
                Test::Exists => value.is_some(),
                Test::Absent => value.is_none(),
                Test::Above(bound) => number().is_some_and(|n| n > *bound),
                Test::Below(bound) => number().is_some_and(|n| n < *bound),
            }
        })
    }

    /// A label whose requirements provably cannot all hold, as in `a=1,a=2` or `a,!a`.
    pub fn contradicted_label(&self) -> Option<&str> {
        /// Each value of a set is tried on each requirement, so a longer set is not searched.
        const MAX_VALUES: usize = 256;
        let mut by_key = BTreeMap::<&str, Self>::new();
        for requirement @ (key, _) in &self.requirements {
            by_key.entry(key).or_default().requirements.push(requirement.clone());
        }
        let is_contradicted = |(key, part): &(&str, Self)| {
            let passes = |value: &String| {
                part.matches(&StringMap::from_iter([(key.to_string(), value.clone())]))
            };
            // A label's value cannot start with a minus.
            let mut above = -1;
            let mut below = i128::MAX;
            for (_, test) in &part.requirements {
                match test {
                    Test::In(set) if set.len() <= MAX_VALUES => return !set.iter().any(passes),
                    Test::Absent => return !part.matches(&StringMap::new()),
                    Test::Above(bound) => above = above.max(i128::from(*bound)),
                    Test::Below(bound) => below = below.min(i128::from(*bound)),
                    _ => {}
                }
            }
            above + 1 >= below
        };
        by_key.into_iter().find(is_contradicted).map(|(key, _)| key)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromStr for Selector {
    type Err = InvalidSelector;

    fn from_str(text: &str) -> Result<Self, InvalidSelector> {
        let text = text.trim();
        if text.is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let parts = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let requirements = parts.map(str::trim).map(|part| {
            requirement(part).map_err(|why| InvalidSelector { text: part.into(), why })
        });
        Ok(Self { requirements: requirements.collect::<Result<_, _>>()?, text: text.to_owned() })
    }
}

fn requirement(text: &str) -> Result<(String, Test), &'static str> {
    let (key, test) = match text.strip_prefix('!') {
        Some(key) => (key.trim(), Test::Absent),
        None => {
            let (key, rest) =
                text.split_at(text.find([' ', '=', '!', '<', '>']).unwrap_or(text.len()));
            (key, test(rest.trim())?)
        }
    };
    check_key(key)?;
    Ok((key.to_owned(), test))
}

fn test(text: &str) -> Result<Test, &'static str> {
    let value = |text: &str| check_value(text.trim()).map(|()| text.trim().to_owned());
    let number = |text: &str| text.trim().parse().map_err(|_| "'<' and '>' take a whole number");
    let set = |text: &str| {
        let inner = text.trim().strip_prefix('(').and_then(|text| text.strip_suffix(')'));
        inner
            .ok_or("write the set in parentheses, as in key in (a,b)")?
            .split(',')
            .map(value)
            .collect::<Result<_, _>>()
    };
    if text.is_empty() {
        Ok(Test::Exists)
    } else if let Some(rest) = text.strip_prefix("==").or_else(|| text.strip_prefix('=')) {
        Ok(Test::In(vec![value(rest)?]))
    } else if let Some(rest) = text.strip_prefix("!=") {
        Ok(Test::NotIn(vec![value(rest)?]))
    } else if let Some(rest) = text.strip_prefix("in") {
        set(rest).map(Test::In)
    } else if let Some(rest) = text.strip_prefix("notin") {
        set(rest).map(Test::NotIn)
    } else if let Some(rest) = text.strip_prefix('>') {
        number(rest).map(Test::Above)
    } else if let Some(rest) = text.strip_prefix('<') {
        number(rest).map(Test::Below)
    } else {
        Err("write key, !key, key=value, key!=value, key in (a,b) or key notin (a,b)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_selects_as_in_kubernetes() {
        let labels = [("pool", "gpu"), ("example.com/rack", "7"), ("role", "")];
        let labels =
            StringMap::from_iter(labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
        let selects = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for text in ["", "pool", "pool==gpu", "role=", "zone!=a", "!zone", "example.com/rack>6"] {
            assert!(selects(text), "{text}");
        }
        assert!(selects("pool in (cpu, gpu), zone notin (a,b),role"));
        for text in
            ["zone", "pool=cpu", "pool!=gpu", "!pool", "pool notin (gpu)", "pool<9", "pool,zone"]
        {
            assert!(!selects(text), "{text}");
        }
    }

    #[test]
    fn a_malformed_selector_is_refused() {
        for text in ["a b", "a=b c", "a in b", "a in (b", "=b", "a,,b", "a>b", "!a=b", "a: b"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
