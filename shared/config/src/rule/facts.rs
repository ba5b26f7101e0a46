//! A machine as rules see it. This is the one list of the facts that are always read.

use std::cell::Cell;
use std::collections::BTreeMap;

use gotmpl::{ToValue, Value};
use reconciler_model::{FactKind, FactValue, OptionalFact, OptionalFacts, Platform, System};

use super::RuleError;

/// How many bytes the templates of all rules together may handle for one Node.
const MAX_TEMPLATE_WORK: usize = 16 << 20;

/// A fact's name in templates, and where it is found. Selectors take the name in any case.
type Field<T> = (&'static str, fn(&T) -> &str);

const PLATFORM: [Field<Platform>; 10] = [
    ("Platform", |platform| &platform.platform),
    ("Hostname", |platform| &platform.hostname),
    ("Region", |platform| &platform.region),
    ("Zone", |platform| &platform.zone),
    ("InstanceType", |platform| &platform.instance_type),
    ("InstanceID", |platform| &platform.instance_id),
    ("ProviderID", |platform| &platform.provider_id),
    ("Spot", |platform| if platform.spot { "true" } else { "false" }),
    ("InternalDNS", |platform| &platform.internal_dns),
    ("ExternalDNS", |platform| &platform.external_dns),
];

const SYSTEM: [Field<System>; 8] = [
    ("Manufacturer", |system| &system.manufacturer),
    ("ProductName", |system| &system.product_name),
    ("Version", |system| &system.version),
    ("SerialNumber", |system| &system.serial_number),
    ("UUID", |system| &system.uuid),
    ("WakeUpType", |system| &system.wake_up_type),
    ("SKUNumber", |system| &system.sku_number),
    ("BIOSVersion", |system| &system.bios_version),
];

const NODE_NAME: &str = "NodeName";
const TAGS: &str = "Tags";
/// Upstream embeds two Go structs, so their own names are fields too.
pub(crate) const GROUPS: [&str; 2] = ["PlatformMetadataSpec", "SystemInformationSpec"];

/// Every fact, the optional ones included.
pub(crate) fn kinds() -> impl Iterator<Item = (&'static str, FactKind)> {
    let texts = PLATFORM.iter().map(|(name, _)| *name).chain(SYSTEM.iter().map(|(name, _)| *name));
    let optional = OptionalFact::ALL.iter().map(|fact| (fact.name(), fact.kind()));
    let texts = texts.chain([NODE_NAME]);
    texts.map(|name| (name, FactKind::Text)).chain([(TAGS, FactKind::Map)]).chain(optional)
}

pub(crate) fn names() -> Vec<&'static str> {
    kinds().map(|(name, _)| name).collect()
}

/// The facts that rules are evaluated against. Make a new one for each pass over a Node, because it
/// also holds the templates' work budget.
pub struct Facts {
    /// What `.` is in a template.
    pub(crate) dot: Value,
    pub(crate) work_left: Cell<usize>,
}

impl Facts {
    pub fn new(
        node_name: &str,
        platform: &Platform,
        system: &System,
        optional: &OptionalFacts,
    ) -> Self {
        let mut of_platform = values(&PLATFORM, platform);
        of_platform.insert("Spot".into(), Value::Bool(platform.spot));
        of_platform.insert(TAGS.into(), platform.tags.to_value());
        let mut all = BTreeMap::from([(NODE_NAME.to_owned(), node_name.into())]);
        for (name, group) in GROUPS.into_iter().zip([of_platform, values(&SYSTEM, system)]) {
            all.extend(group.clone());
            all.insert(name.to_owned(), group.into());
        }
        all.extend(
            optional.iter().map(|(fact, value)| (fact.name().into(), to_value(*fact, value))),
        );
        Self { dot: all.into(), work_left: Cell::new(MAX_TEMPLATE_WORK) }
    }

    /// Every fact that is a text, by its name in templates.
    pub fn texts(&self) -> impl Iterator<Item = (String, String)> {
        let texts = kinds().filter(|(_, kind)| *kind == FactKind::Text);
        texts.filter_map(|(name, _)| Some((name.into(), self.dot.field(name)?.to_string())))
    }

    /// To treat a fact that was not read as absent could release a Node without its taint.
    pub(crate) fn value(&self, name: &str) -> Result<&Value, RuleError> {
        self.dot.field(name).ok_or_else(|| RuleError(format!("the fact {name} was not read")))
    }
}

fn to_value(fact: OptionalFact, value: &FactValue) -> Value {
    match value {
        FactValue::Text(text) => text.to_value(),
        FactValue::Map(map) => map.to_value(),
        FactValue::List(items) => {
            let fields = if let FactKind::List(fields) = fact.kind() { fields } else { &[] };
            let item = |values| BTreeMap::from_iter(fields.iter().copied().zip(values)).to_value();
            Vec::from_iter(items.iter().map(item)).into()
        }
    }
}

fn values<T>(fields: &[Field<T>], from: &T) -> BTreeMap<String, Value> {
    fields.iter().map(|(name, get)| ((*name).to_owned(), get(from).into())).collect()
}
