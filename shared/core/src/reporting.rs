//! Reports an installation's health through its status Lease and Events. It has no long-running
//! process that Prometheus could scrape.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use reconciler_cluster::Subject;
use reconciler_model::keys::STATUS_NAMESPACE;
use reconciler_model::{Failure, Kind, Node, Report, Selector, Step};
use tokio::time::{Instant, timeout_at};

use crate::context::{Context, Reporting};
use crate::status::{ConfigStatus, Counts, Status};

/// Events about a failure to start must not delay its report for long.
const EVENTS_TIMEOUT: Duration = Duration::from_secs(5);
const EVENTS_AT_ONCE: usize = 8;

/// Runs a sweep. If it succeeds, calls `on_sweep` and renews the status Lease.
///
/// A sweep succeeds if it could list its objects and a Talos endpoint answered. Individual objects
/// may still fail.
pub(crate) async fn sweep(
    context: &Context,
    deadline: Instant,
    sweep: impl Future<Output = Report>,
) -> Report {
    let Reporting { status_lease, on_sweep, .. } = &context.reporting;
    if status_lease.is_none() && on_sweep.is_none() {
        return sweep.await;
    }
    let (report, cluster_id) =
        tokio::join!(sweep, timeout_at(deadline, talos_cluster_id(context, deadline)));
    let mut lists =
        report.results.iter().filter(|it| matches!(it.kind, Kind::NodeList | Kind::CsrList));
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
    if !context.options.needs_talos() {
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
    cluster_id: Option<String>,
    counts: Counts,
    deadline: Instant,
) -> Result<(), Failure> {
    let config = context.inputs.config_in_use().map(|(source, sha256)| ConfigStatus {
        source,
        config_map: context.reporting.config_map.clone(),
        sha256,
    });
    let status = serde_json::json!(Status::new(&context.options, config, cluster_id, counts));
    let cluster = context.inputs.cluster().await?;
    cluster.api(deadline).renew_status_lease(name, &status.to_string()).await
}

/// If the config or the talosconfig failed to load, records an Event on each uninitialised Node, or
/// on `only`. Nothing else would, because no pass gets as far as reading a Node.
///
/// Only an installation does this. A mistake in an operator's own files keeps no Node waiting.
pub(crate) async fn warn_waiting_nodes(
    context: &Context,
    only: Option<&str>,
    failure: &Failure,
    deadline: Instant,
) {
    if failure.step != Step::Load || context.reporting.status_lease.is_none() {
        return;
    }
    let deadline = deadline.min(Instant::now() + EVENTS_TIMEOUT);
    let warn = async {
        let (config, cluster) = tokio::join!(context.inputs.config(), context.inputs.cluster());
        let reason = if config.is_err() { "InvalidConfig" } else { failure.step.event_reason() };
        let cluster = cluster?;
        let (api, message) = (cluster.api(deadline), failure.to_string());
        let nodes = match only {
            Some(name) => Vec::from_iter(api.node(name).await?),
            None => api.nodes(&Selector::default()).await?,
        };
        let message = &message;
        let warn = |node: Node| async move {
            api.warn(Subject { kind: Kind::Node, metadata: &node.metadata }, reason, message).await
        };
        let waiting =
            stream::iter(nodes).filter(|node| std::future::ready(node.is_uninitialized()));
        waiting.map(Ok).try_for_each_concurrent(EVENTS_AT_ONCE, warn).await
    };
    if let Ok(Err(failure)) = timeout_at(deadline, warn).await {
        tracing::debug!("no Event was recorded: {failure}");
    }
}
