//! The labels that come from a machine's facts.

use std::collections::BTreeMap;

use reconciler_model::names::{check_value, quoted};
use reconciler_model::{Failure, Platform, Step, keys};

/// The labels that are always kept true.
pub(crate) fn of_platform(platform: &Platform, cluster_name: &str) -> BTreeMap<String, String> {
    let lifecycle = if platform.spot { "spot" } else { "" };
    [
        (keys::PLATFORM, platform.platform.as_str()),
        (keys::LIFECYCLE, lifecycle),
        (keys::CLUSTER_NAME, cluster_name),
    ]
    .into_iter()
    .filter(|(_, value)| !value.is_empty())
    .map(|(key, value)| (key.to_owned(), value.to_owned()))
    .collect()
}

/// Region, zone and instance type where they are known, each with its two label names.
pub(crate) fn topology(platform: &Platform) -> impl Iterator<Item = ([&'static str; 2], &str)> {
    [
        (keys::REGION, platform.region.as_str()),
        (keys::ZONE, platform.zone.as_str()),
        (keys::INSTANCE_TYPE, platform.instance_type.as_str()),
    ]
    .into_iter()
    .filter(|(_, value)| !value.is_empty())
}

/// Refuses a fact that the API server would refuse as a label.
pub(crate) fn check(key: &str, value: &str) -> Result<(), Failure> {
    check_value(value).map_err(|why| {
        Failure::lasting(
            Step::Plan,
            format!("{} is not a valid value for the label {key}: {why}", quoted(value)),
            "correct it at its source, or replace it in the config",
        )
    })
}
