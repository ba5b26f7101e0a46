//! Selects PCI devices by their IDs, written as for `lspci -d`.

use gotmpl::Value;
use reconciler_model::names::quoted;

use crate::read::problem::{Diagnostic, diagnostic};

/// For each part of a filter: the device's field, its valid lengths, and the error message for a
/// wrong length.
const PARTS: [(&str, &[usize], &str); 3] = [
    ("VendorID", &[4], "a vendor ID has 4 hex digits"),
    ("ProductID", &[4], "a product ID has 4 hex digits"),
    ("ClassID", &[2, 4], "a class has 2 hex digits, or 4 with its subclass"),
];

/// `VENDOR:PRODUCT:CLASS`. A part that is `*`, empty or left out matches every device.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PciFilter(Vec<(&'static str, String)>);

impl PciFilter {
    pub(crate) fn parse(text: &str) -> Result<Self, Diagnostic> {
        let invalid = |why: &str| {
            let hint = "write VENDOR:PRODUCT:CLASS in hex with * for any, such as 10de:*:03";
            diagnostic(format!("{} is not a PCI filter: {why}", quoted(text)), hint)
        };
        let lower = text.to_ascii_lowercase();
        if lower.split(':').count() > PARTS.len() {
            return Err(invalid("it has more than three parts"));
        }
        let mut prefixes = Vec::new();
        for (part, (field, lengths, rule)) in lower.split(':').zip(PARTS) {
            if matches!(part, "" | "*") {
                continue;
            }
            // Talos shows its IDs with this prefix.
            let digits = part.strip_prefix("0x").unwrap_or(part);
            if !lengths.contains(&digits.len()) || !digits.bytes().all(|b| b.is_ascii_hexdigit()) {
                return Err(invalid(rule));
            }
            prefixes.push((field, digits.to_owned()));
        }
        Ok(Self(prefixes))
    }

    /// Those of `devices` that pass the filter.
    pub(crate) fn select<'a>(&self, devices: &'a [Value]) -> impl Iterator<Item = &'a Value> {
        devices.iter().filter(|device| {
            self.0.iter().all(|(field, prefix)| {
                device.field(field).and_then(Value::as_str).is_some_and(|id| id.starts_with(prefix))
            })
        })
    }
}
