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
    #[serde(with = "text")]
    manufacturer: Vec<u8>,
    #[serde(with = "text")]
    product_name: Vec<u8>,
    #[serde(with = "text")]
    version: Vec<u8>,
    #[serde(rename = "serialnumber", alias = "serialNumber")]
    #[serde(with = "text")]
    serial_number: Vec<u8>,
    uuid: String,
    wake_up_type: String,
    #[serde(with = "text")]
    sku_number: Vec<u8>,
    #[serde(with = "text")]
    bios_version: Vec<u8>,
}

/// Bytes that talosctl prints as text.
mod text {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&String::from_utf8_lossy(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        String::deserialize(deserializer).map(String::into_bytes)
    }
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
