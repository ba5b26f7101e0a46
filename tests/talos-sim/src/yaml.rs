//! Specs as text, with Talos's key names and its words for numbers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::Serializer};
use talos_proto::specs::{PlatformMetadata, SystemInformation};

/// The names of the `IFA_F_*` bits, lowest first.
const FLAGS: [&str; 12] = [
    "temporary",
    "nodad",
    "optimistic",
    "dadfailed",
    "homeaddress",
    "deprecated",
    "tentative",
    "permanent",
    "mngmtmpaddr",
    "noprefixroute",
    "mcautojoin",
    "stableprivacy",
];

#[derive(Deserialize, Serialize)]
#[serde(remote = "PlatformMetadata", default = "PlatformMetadata::default")]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Platform {
    platform: String,
    hostname: String,
    region: String,
    zone: String,
    instance_type: String,
    instance_id: String,
    provider_id: String,
    spot: bool,
    #[serde(rename = "internalDNS", alias = "internalDns")]
    internal_dns: String,
    #[serde(rename = "externalDNS", alias = "externalDns")]
    external_dns: String,
    tags: BTreeMap<String, String>,
}

#[derive(Deserialize, Serialize)]
#[serde(remote = "SystemInformation", default = "SystemInformation::default")]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct System {
    manufacturer: String,
    product_name: String,
    version: String,
    #[serde(rename = "serialnumber", alias = "serialNumber")]
    serial_number: String,
    uuid: String,
    wake_up_type: String,
    sku_number: String,
    bios_version: String,
}

pub(crate) fn platform(spec: &PlatformMetadata) -> Value {
    without_empty_fields(Platform::serialize(spec, Serializer))
}

pub(crate) fn system(spec: &SystemInformation) -> Value {
    without_empty_fields(System::serialize(spec, Serializer))
}

pub(crate) fn flags(bits: u32) -> String {
    let set = FLAGS.iter().enumerate().filter(|(bit, _)| bits & (1 << bit) != 0);
    set.map(|(_, name)| *name).collect::<Vec<_>>().join(",")
}

pub(crate) fn render(value: &impl Serialize) -> String {
    serde_saphyr::to_string(value).expect("plain data has a YAML form")
}

fn without_empty_fields(spec: serde_json::Result<Value>) -> Value {
    let mut spec = spec.expect("plain data has a JSON form");
    if let Value::Object(fields) = &mut spec {
        fields.retain(|_, value| match value {
            Value::Object(map) => !map.is_empty(),
            _ => *value != "" && *value != false,
        });
    }
    spec
}
