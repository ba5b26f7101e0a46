//! The fact that a selector's `key` names.

use gotmpl::Value;
use reconciler_model::names::quoted;
use reconciler_model::{FactKind, OptionalFact};

use crate::read::problem::{Diagnostic, diagnostic, suggest};
use crate::rule::RuleError;
use crate::rule::facts::{self, Facts};
use crate::rule::pci::PciFilter;

/// `NAME`, or `NAME.PART` for a fact that has several values. Facts go by their names in templates.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Fact(&'static str),
    /// One entry of a map, such as a tag.
    Entry(&'static str, String),
    /// The number of PCI devices that pass the filter, which is never absent.
    Devices(PciFilter),
}

impl Key {
    pub(super) fn parse(key: &str) -> Result<Self, Diagnostic> {
        let (first, rest) = key.split_once('.').unwrap_or((key, ""));
        let hint = match facts::kinds().find(|(name, _)| name.eq_ignore_ascii_case(first)) {
            Some((name, FactKind::Text)) if key == first => return Ok(Self::Fact(name)),
            Some((name, FactKind::Map)) if !rest.is_empty() => {
                return Ok(Self::Entry(name, rest.into()));
            }
            Some((_, FactKind::List(_))) => return PciFilter::parse(rest).map(Self::Devices),
            Some((_, FactKind::Text)) => format!("write {first}"),
            Some((_, FactKind::Map)) => format!("write {first}.NAME"),
            None => match key.rsplit_once('/') {
                Some((_, name)) => format!(
                    "selectors see the machine's facts, not the Node's labels: {}",
                    suggest(name, &facts::names())
                ),
                None => suggest(first, &facts::names()),
            },
        };
        Err(diagnostic(format!("{} is not a fact", quoted(key)), hint))
    }

    pub(super) fn fact(&self) -> &'static str {
        match self {
            Self::Fact(name) | Self::Entry(name, _) => name,
            Self::Devices(_) => OptionalFact::PciDevices.name(),
        }
    }

    /// An empty fact is absent. An empty entry is not: on some clouds no tag has a value.
    pub(super) fn value(&self, facts: &Facts) -> Result<Option<String>, RuleError> {
        Ok(match (self, facts.value(self.fact())?) {
            (Self::Entry(_, name), Value::Map(map)) => {
                let in_any_case = || map.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
                let entry = map.get_key_value(name.as_str()).or_else(in_any_case);
                entry.map(|(_, value)| value.to_string())
            }
            (Self::Devices(filter), Value::List(devices)) => {
                Some(filter.select(devices).count().to_string())
            }
            (_, value) => Some(value.to_string()).filter(|text| !text.is_empty()),
        })
    }
}
