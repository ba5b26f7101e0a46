//! The status Lease, in which an installation reports its sweeps. It has no long-running process
//! that Prometheus could scrape. The JSON form of [`Status`] is a public interface.

use reconciler_model::keys::STATUS_NAMESPACE;
use reconciler_model::{Change, ControllersError, Failure, Kind, ObjectResult, Outcome, Report};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use crate::pass::warn_waiting_nodes;
use crate::{Context, Settings};

/// Keys may be added within a version. Any other change needs a new version.
const VERSION: u64 = 1;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    version: u64,
    pub reconciler_version: String,
    pub controllers: Vec<String>,
    settings: Settings,
    /// `None` if the installation runs without a config.
    pub config: Option<ConfigStatus>,
    #[serde(rename = "talosClusterID")]
    pub talos_cluster_id: Option<String>,
    pub counts: Counts,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigStatus {
    /// The path or the secret from which the sweep read it.
    pub source: String,
    /// `NAMESPACE/NAME`, if that path is a mounted ConfigMap.
    pub config_map: Option<String>,
    pub sha256: String,
}

/// How many objects a sweep left in need of attention.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Counts {
    pub failed: usize,
    /// Initialised Nodes whose machines do not answer. Without `--allow-unreachable` they fail.
    pub unreachable: usize,
    /// Nodes with drift that was not written.
    pub drifting: usize,
    /// Those of them whose taints drift.
    pub taint_drift: usize,
    /// Certificate requests that could be neither approved nor denied.
    pub pending: usize,
    /// Objects that were not finished when time ran out.
    pub remaining: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum StatusError {
    #[error("its status is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("its status has the format version {0}, which needs a newer talos-reconciler")]
    Version(u64),
    #[error("its settings need a newer talos-reconciler: {0}")]
    Controllers(#[from] ControllersError),
}

impl Counts {
    pub fn of(report: &Report) -> Self {
        let count = |test: fn(&ObjectResult) -> bool| {
            report.results.iter().filter(|result| test(result)).count()
        };
        Self {
            failed: count(|result| result.outcome == Outcome::Failed),
            unreachable: count(ObjectResult::is_unreachable),
            drifting: count(|result| !result.drift.is_empty()),
            taint_drift: count(|result| result.drift.iter().any(Change::is_taint)),
            pending: count(|result| result.outcome == Outcome::Pending),
            remaining: report.remaining,
        }
    }
}

impl Status {
    pub fn parse(text: &str) -> Result<Self, StatusError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        match serde_json::from_str::<Versioned>(text)?.version {
            VERSION => Ok(serde_json::from_str(text)?),
            other => Err(StatusError::Version(other)),
        }
    }

    /// The installation's controllers and their settings.
    pub fn settings(&self) -> Result<Settings, StatusError> {
        Ok(Settings { controllers: self.controllers.join(",").parse()?, ..self.settings.clone() })
    }
}

/// Runs a sweep. If it succeeds, calls `on_sweep` and renews the status Lease.
///
/// A sweep succeeds if it could list its objects and a Talos endpoint answered. Individual objects
/// may still fail.
pub(super) async fn report(
    context: &Context,
    deadline: Instant,
    sweep: impl Future<Output = Report>,
) -> Report {
    let Settings { status_lease, on_sweep, .. } = &context.settings;
    if context.dry_run || (status_lease.is_none() && on_sweep.is_none()) {
        return sweep.await;
    }
    let (report, cluster_id) =
        tokio::join!(sweep, timeout_at(deadline, talos_cluster_id(context, deadline)));
    let mut lists = report
        .results
        .iter()
        .filter(|result| matches!(result.kind, Kind::NodeList | Kind::CsrList));
    match (lists.find_map(|result| result.error.as_ref()), cluster_id) {
        (Some(failure), _) => warn_waiting_nodes(context, None, failure, deadline).await,
        (None, Ok(Ok(cluster_id))) => {
            let counts = Counts::of(&report);
            on_sweep.iter().for_each(|callback| callback(counts));
            if let Some(name) = status_lease
                && let Err(failure) = renew(context, name, cluster_id, counts, deadline).await
            {
                tracing::warn!(
                    "the Lease {STATUS_NAMESPACE}/{name} was not renewed: {}; if a permission is \
                     missing, apply `talos-reconciler setup rbac` again",
                    failure.cause
                );
            }
        }
        (None, _) => tracing::warn!("no Talos endpoint answers, so this sweep does not count"),
    }
    report
}

/// Fails only if no endpoint answers at all.
async fn talos_cluster_id(context: &Context, deadline: Instant) -> Result<Option<String>, Failure> {
    if !context.settings.needs_talos() {
        return Ok(None);
    }
    let talos = context.inputs.talos().await?;
    if let Ok(id) = talos.cluster_id(deadline).await {
        return Ok(id);
    }
    talos.ping(deadline).await.map_err(|error| talos.failure(&error, "Talos"))?;
    // Try again, so that one lost call does not remove the ID from the Lease. Talos before 1.4 has
    // no ID, and fails again.
    Ok(talos.cluster_id(deadline).await.unwrap_or_default())
}

async fn renew(
    context: &Context,
    name: &str,
    talos_cluster_id: Option<String>,
    counts: Counts,
    deadline: Instant,
) -> Result<(), Failure> {
    let settings = &context.settings;
    let status = serde_json::json!(Status {
        version: VERSION,
        reconciler_version: env!("CARGO_PKG_VERSION").into(),
        controllers: settings.controllers.iter().map(|controller| controller.to_string()).collect(),
        settings: settings.clone(),
        config: context.inputs.config_in_use().map(|(source, sha256)| ConfigStatus {
            source,
            config_map: settings.config_map.clone(),
            sha256,
        }),
        talos_cluster_id,
        counts,
    });
    let cluster = context.inputs.cluster().await?;
    let alerts =
        [("failed", counts.failed + counts.remaining), ("taint-drift", counts.taint_drift)];
    let alerts =
        Vec::from_iter(alerts.iter().filter(|(_, count)| *count > 0).map(|(name, _)| *name));
    cluster.api(deadline).renew_status_lease(name, &status.to_string(), &alerts).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CsrVerify;

    const VERSION_1: &str = include_str!("../../../../tests/data/status-v1.json");

    #[test]
    fn a_version_1_status_gives_its_settings_and_is_written_back_the_same() {
        let status = Status::parse(VERSION_1).unwrap();
        let settings = status.settings().unwrap();
        assert_eq!(settings.controllers.to_string(), "cloud-node,node-ipam-controller");
        assert_eq!((settings.csr_verify, settings.ipam.size_ipv4), (CsrVerify::Node, Some(25)));
        let mut stored: serde_json::Value = serde_json::from_str(VERSION_1).unwrap();
        stored["counts"]["taintDrift"] = 0.into();
        stored["settings"]["node-deletion-reasons"] = "preempted".into();
        assert_eq!(serde_json::to_value(status).unwrap(), stored);
    }

    #[test]
    fn a_deletion_reason_of_a_later_release_is_left_out() {
        let mut stored: serde_json::Value = serde_json::from_str(VERSION_1).unwrap();
        stored["settings"]["node-deletion-reasons"] = "melted,superseded".into();
        let settings = Status::parse(&stored.to_string()).unwrap().settings().unwrap();
        assert_eq!(settings.node_deletion_reasons.to_string(), "superseded");
    }

    #[test]
    fn a_later_version_is_not_guessed_at() {
        let error = Status::parse(r#"{"version": 2, "controllers": 7}"#).err();
        assert!(matches!(error, Some(StatusError::Version(2))), "{error:?}");
    }
}
