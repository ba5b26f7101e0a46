//! The content of a status Lease. Its JSON form is a public interface. Nothing here does I/O.

use std::str::FromStr;

use ipnet::IpNet;
use reconciler_model::{Controllers, DeletionReasons, Outcome, Report, ObjectResult};
use reconciler_plan::ipam::{Allocator, Settings};
use serde::{Deserialize, Serialize};

use crate::options::{CsrVerify, Options};

/// Keys may be added within a version. Any other change needs a new version.
const VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status {
    version: u64,
    pub(crate) reconciler_version: String,
    pub(crate) controllers: Vec<String>,
    settings: ControllerSettings,
    /// `None` if the installation runs without a config.
    pub(crate) config: Option<ConfigStatus>,
    #[serde(rename = "talosClusterID")]
    pub(crate) talos_cluster_id: Option<String>,
    pub(crate) counts: Counts,
}

/// The controllers' flags. A command run by hand needs them, or it could allocate pod CIDRs of the
/// wrong size, which cannot be changed later.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct ControllerSettings {
    csr_verify: String,
    cidr_allocator_type: String,
    cluster_cidr: Vec<IpNet>,
    service_cluster_ip_range: Vec<IpNet>,
    node_cidr_mask_size: Option<u8>,
    node_cidr_mask_size_ipv4: Option<u8>,
    node_cidr_mask_size_ipv6: Option<u8>,
    claim_namespace: String,
    max_node_deletions: u32,
    /// Absent if the reasons are the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    node_deletion_reasons: Option<String>,
}

const CSR_VERIFY: [(&str, CsrVerify); 2] = [("talos", CsrVerify::Talos), ("node", CsrVerify::Node)];
const ALLOCATORS: [(&str, Allocator); 2] =
    [("RangeAllocator", Allocator::Range), ("CloudAllocator", Allocator::Cloud)];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ConfigStatus {
    /// The path or the secret from which the sweep read it.
    pub(crate) source: String,
    /// `NAMESPACE/NAME`, if that path is a mounted ConfigMap.
    pub(crate) config_map: Option<String>,
    pub(crate) sha256: String,
}

/// How many objects a sweep left in need of attention.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Counts {
    /// Objects that failed.
    pub failed: usize,
    /// Initialised Nodes whose machines do not answer. Without `--allow-unreachable` they fail.
    pub unreachable: usize,
    /// Nodes with drift that was not written.
    pub drifting: usize,
    /// Certificate requests that could be neither approved nor denied.
    pub pending: usize,
    /// Objects that were not finished when time ran out.
    pub remaining: usize,
}

impl Counts {
    /// The counts of `report`.
    pub fn of(report: &Report) -> Self {
        let count =
            |test: fn(&ObjectResult) -> bool| report.results.iter().filter(|it| test(it)).count();
        Self {
            failed: count(|it| it.outcome == Outcome::Failed),
            unreachable: count(ObjectResult::is_unreachable),
            drifting: count(|it| !it.drift.is_empty()),
            pending: count(|it| it.outcome == Outcome::Pending),
            remaining: report.remaining,
        }
    }
}

impl Status {
    pub(crate) fn new(
        options: &Options,
        config: Option<ConfigStatus>,
        talos_cluster_id: Option<String>,
        counts: Counts,
    ) -> Self {
        let ipam = options.ipam.clone();
        let reasons = options.controllers.configured_deletion_reasons();
        Self {
            version: VERSION,
            reconciler_version: env!("CARGO_PKG_VERSION").into(),
            controllers: options.controllers.declarations().map(|it| it.name.into()).collect(),
            settings: ControllerSettings {
                csr_verify: name_of(CSR_VERIFY, options.csr_verify),
                cidr_allocator_type: name_of(ALLOCATORS, ipam.allocator),
                cluster_cidr: ipam.pods,
                service_cluster_ip_range: ipam.services,
                node_cidr_mask_size: ipam.size,
                node_cidr_mask_size_ipv4: ipam.size_ipv4,
                node_cidr_mask_size_ipv6: ipam.size_ipv6,
                claim_namespace: ipam.namespace,
                max_node_deletions: options.max_node_deletions,
                node_deletion_reasons: (*reasons != DeletionReasons::default())
                    .then(|| reasons.to_string()),
            },
            config,
            talos_cluster_id,
            counts,
        }
    }

    pub(crate) fn parse(text: &str) -> Result<Self, StatusError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        match serde_json::from_str::<Versioned>(text)?.version {
            VERSION => Ok(serde_json::from_str(text)?),
            other => Err(StatusError::Version(other)),
        }
    }

    /// `own`, with the installation's controllers and their settings.
    pub(crate) fn options(&self, own: &Options) -> Result<Options, StatusError> {
        let settings = self.settings.clone();
        let controllers: Controllers =
            self.controllers.join(",").parse().map_err(StatusError::Setting)?;
        let reasons = settings.node_deletion_reasons.as_deref().map(DeletionReasons::from_str);
        let reasons = reasons.transpose().map_err(|it| StatusError::Setting(it.to_string()))?;
        Ok(Options {
            controllers: controllers.with_deletion_reasons(reasons.unwrap_or_default()),
            concurrency: own.concurrency,
            csr_verify: named(CSR_VERIFY, &settings.csr_verify)?,
            ipam: Settings {
                allocator: named(ALLOCATORS, &settings.cidr_allocator_type)?,
                pods: settings.cluster_cidr,
                services: settings.service_cluster_ip_range,
                size: settings.node_cidr_mask_size,
                size_ipv4: settings.node_cidr_mask_size_ipv4,
                size_ipv6: settings.node_cidr_mask_size_ipv6,
                namespace: settings.claim_namespace,
            },
            max_node_deletions: settings.max_node_deletions,
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StatusError {
    #[error("its status is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("its status has the format version {0}, which needs a newer talos-reconciler")]
    Version(u64),
    #[error("its settings need a newer talos-reconciler: {0}")]
    Setting(String),
}

fn name_of<T: PartialEq>(names: [(&str, T); 2], value: T) -> String {
    names.into_iter().find(|it| it.1 == value).map(|it| it.0.to_owned()).unwrap_or_default()
}

fn named<T>(names: [(&str, T); 2], name: &str) -> Result<T, StatusError> {
    let found = names.into_iter().find(|it| it.0 == name).map(|it| it.1);
    found.ok_or_else(|| StatusError::Setting(format!("{name:?} is unknown")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = include_str!("../../../tests/data/status-v1.json");

    #[test]
    fn a_version_1_status_gives_its_options_and_is_written_back_the_same() {
        let status = Status::parse(VERSION_1).unwrap();
        let own = Options {
            controllers: "*".parse().unwrap(),
            concurrency: 1,
            csr_verify: CsrVerify::Talos,
            ipam: Settings::default(),
            max_node_deletions: 0,
        };
        let options = status.options(&own).unwrap();
        assert_eq!(options.controllers.to_string(), "cloud-node,node-ipam-controller");
        assert_eq!((options.csr_verify, options.ipam.size_ipv4), (CsrVerify::Node, Some(25)));

        let Status { config, talos_cluster_id, counts, reconciler_version, .. } = status;
        let again = Status::new(&options, config, talos_cluster_id, counts);
        assert_eq!(
            serde_json::to_value(Status { reconciler_version, ..again }).unwrap(),
            serde_json::from_str::<serde_json::Value>(VERSION_1).unwrap()
        );
    }

    #[test]
    fn a_later_version_is_not_guessed_at() {
        let error = Status::parse(r#"{"version": 2, "controllers": 7}"#).unwrap_err();
        assert!(matches!(error, StatusError::Version(2)), "{error}");
    }
}
