//! A machine as rules see it. This is the one list of the facts that are always read.

use std::borrow::Borrow;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use gotmpl::{ToValue, Value};
use reconciler_model::{FactKind, FactValue, OptionalFact, OptionalFacts, Platform, System};

/// How many bytes the templates of all rules together may handle for one Node.
const MAX_TEMPLATE_WORK: usize = 16 << 20;

/// A fact's name in templates, and where it is found. Selectors take the name in any case.
type Field<T> = (&'static str, fn(&T) -> &str);

const PLATFORM: [Field<Platform>; 10] = [
    ("Platform", |p| &p.platform),
    ("Hostname", |p| &p.hostname),
    ("Region", |p| &p.region),
    ("Zone", |p| &p.zone),
    ("InstanceType", |p| &p.instance_type),
    ("InstanceID", |p| &p.instance_id),
    ("ProviderID", |p| &p.provider_id),
    ("Spot", |p| if p.spot { "true" } else { "false" }),
    ("InternalDNS", |p| &p.internal_dns),
    ("ExternalDNS", |p| &p.external_dns),
];

const SYSTEM: [Field<System>; 8] = [
    ("Manufacturer", |s| &s.manufacturer),
    ("ProductName", |s| &s.product_name),
    ("Version", |s| &s.version),
    ("SerialNumber", |s| &s.serial_number),
    ("UUID", |s| &s.uuid),
    ("WakeUpType", |s| &s.wake_up_type),
    ("SKUNumber", |s| &s.sku_number),
    ("BIOSVersion", |s| &s.bios_version),
];

pub(crate) const TAGS: &str = "Tags";
/// Upstream embeds two Go structs, so their own names are fields too.
pub(crate) const GROUPS: [&str; 2] = ["PlatformMetadataSpec", "SystemInformationSpec"];

/// The names of all facts but the tags.
pub(crate) fn names() -> Vec<&'static str> {
    PLATFORM.iter().map(|(name, _)| *name).chain(SYSTEM.iter().map(|(name, _)| *name)).collect()
}

/// The tag that a selector's key names, if it names one.
pub(crate) fn tag_name(key: &str) -> Option<&str> {
    let (first, name) = key.split_once('.')?;
    first.eq_ignore_ascii_case(TAGS).then_some(name)
}

/// The facts that rules are evaluated against. Make a new one for each pass over a Node, because it
/// also holds the templates' work budget.
pub struct Facts<'a> {
    platform: &'a Platform,
    system: &'a System,
    /// What `.` is in a template.
    pub(crate) dot: Value,
    pub(crate) work_left: Cell<usize>,
}

impl<'a> Facts<'a> {
    /// The facts of one machine.
    pub fn new(platform: &'a Platform, system: &'a System) -> Self {
        let mut of_platform = values(&PLATFORM, platform);
        of_platform.insert("Spot".into(), Value::Bool(platform.spot));
        of_platform.insert(TAGS.into(), platform.tags.to_value());
        let mut all = BTreeMap::new();
        for (name, group) in GROUPS.into_iter().zip([of_platform, values(&SYSTEM, system)]) {
            all.extend(group.clone());
            all.insert(name.to_owned(), group.into());
        }
        Self { platform, system, dot: all.into(), work_left: Cell::new(MAX_TEMPLATE_WORK) }
    }

    /// Adds the facts that [`Config::optional_facts`](crate::Config::optional_facts) asks for.
    /// A rule that names a fact which is missing here fails.
    #[must_use]
    pub fn with_optional(mut self, optional: &OptionalFacts) -> Self {
        if let Value::Map(all) = &mut self.dot {
            let added = optional.iter().map(|(fact, it)| (fact.name().into(), to_value(*fact, it)));
            Arc::make_mut(all).extend(added);
        }
        self
    }

    /// Every fact but the tags, by its name in templates.
    pub fn all(&self) -> impl Iterator<Item = (&'static str, &'a str)> {
        let platform = PLATFORM.iter().map(|(name, get)| (*name, get(self.platform)));
        platform.chain(SYSTEM.iter().map(|(name, get)| (*name, get(self.system))))
    }

    /// The fact that a selector's `key` names.
    ///
    /// An empty fact is absent. An empty tag is not: on some clouds no tag has a value.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        let Some(tag) = tag_name(key) else {
            let (_, value) = self.all().find(|(name, _)| name.eq_ignore_ascii_case(key))?;
            return Some(value).filter(|value| !value.is_empty());
        };
        entry(&self.platform.tags, tag).map(String::as_str)
    }
}

/// The value under `name`, or else under a name that differs from it only in case.
pub(crate) fn entry<'m, K: Borrow<str> + Ord, V>(
    map: &'m BTreeMap<K, V>,
    name: &str,
) -> Option<&'m V> {
    let in_any_case = || map.iter().find(|(key, _)| K::borrow(key).eq_ignore_ascii_case(name));
    map.get_key_value(name).or_else(in_any_case).map(|(_, value)| value)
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
