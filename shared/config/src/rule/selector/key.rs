//! Selector keys that name an optional fact.

use gotmpl::Value;
use reconciler_model::names::quoted;
use reconciler_model::{FactKind, OptionalFact};

use crate::Facts;
use crate::read::problem::{Diagnostic, diagnostic};
use crate::rule::facts::entry;
use crate::rule::pci::PciFilter;

/// `NAME`, or `NAME.PART` for a fact that has several values.
#[derive(Debug)]
pub(super) struct OptionalKey {
    pub(super) fact: OptionalFact,
    part: Part,
}

#[derive(Debug)]
enum Part {
    Whole,
    /// The value under this name.
    Entry(String),
    /// The number of devices that pass this filter.
    Count(PciFilter),
}

impl OptionalKey {
    /// Returns `None` if `key` does not start with the name of an optional fact.
    pub(super) fn parse(key: &str) -> Option<Result<Self, Diagnostic>> {
        let (name, rest) = key.split_once('.').unwrap_or((key, ""));
        let fact = *OptionalFact::ALL.iter().find(|it| it.name().eq_ignore_ascii_case(name))?;
        let invalid = |hint| Err(diagnostic(format!("{} is not a fact", quoted(key)), hint));
        let part = match fact.kind() {
            FactKind::Text if key == name => Ok(Part::Whole),
            FactKind::Text => invalid(format!("write {name}")),
            FactKind::Map if rest.is_empty() => invalid(format!("write {name}.NAME")),
            FactKind::Map => Ok(Part::Entry(rest.into())),
            FactKind::List(_) => PciFilter::parse(rest).map(Part::Count),
        };
        Some(part.map(|part| Self { fact, part }))
    }

    /// Whether the key gives a number of devices, which is never absent.
    pub(super) fn is_count(&self) -> bool {
        matches!(self.part, Part::Count(_))
    }

    /// Whether the key names one entry of a map, whose value may be empty.
    pub(super) fn is_entry(&self) -> bool {
        matches!(self.part, Part::Entry(_))
    }

    /// The key's value, or `None` if it is absent. A fact that was not read is an error, because
    /// treating it as absent could release a Node without its taint.
    pub(super) fn value(&self, facts: &Facts<'_>) -> Result<Option<String>, String> {
        let name = self.fact.name();
        let value = facts.dot.field(name).ok_or_else(|| format!("the fact {name} was not read"))?;
        let text = |value: &Value| value.as_str().map(String::from);
        Ok(match (&self.part, value) {
            (Part::Entry(name), Value::Map(map)) => entry(map, name).and_then(text),
            (Part::Count(filter), Value::List(all)) => Some(filter.select(all).count().to_string()),
            _ => text(value).filter(|text| !text.is_empty()),
        })
    }
}
