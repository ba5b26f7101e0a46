//! Checks that the installed reconciler is working.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use reconciler_cluster::Api;
use reconciler_config::Config;
use reconciler_core::Counts;
use reconciler_model::Failure;

use super::checks::Doctor;
use super::finding::Finding;
use super::release::Workloads;
use super::workloads;
use crate::installation::{Installation, Lookup};

const INSTALLATION: &str = "installation";
pub(super) const TALOS_CLUSTER: &str = "talos-cluster";
const LAST_SWEEP: &str = "last-sweep";
const NAME_LABEL: &str = "app.kubernetes.io/name";
const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";

impl Doctor {
    pub(super) async fn check_installation(&self, config: &Config) -> Vec<Finding> {
        let lookup = &self.lookup;
        let mut findings = describe(lookup, self.context.settings.write_ban.as_ref());
        let overdue_after = self.options.sweep_overdue_after;
        let sweeps =
            lookup.installations.iter().map(|each| last_sweep(each, self.now, overdue_after));
        findings.extend(sweeps);
        if lookup.has_same_talos_cluster {
            let detail = "the talosconfig matches the installation's cluster";
            findings.push(Finding::ok(TALOS_CLUSTER, detail));
        }
        let mismatch = lookup.start_error.as_ref().filter(|_| !lookup.installations.is_empty());
        findings.extend(mismatch.map(|failure| Finding::of(TALOS_CLUSTER, failure)));
        // Another check says why Kubernetes cannot be asked.
        if let (Ok(cluster), None) = (self.context.inputs.cluster().await, &lookup.unanswered) {
            let api = cluster.api(self.deadline());
            let workloads = releases(api, lookup, config, self.old_before()).await;
            findings.extend(
                workloads.unwrap_or_else(|failure| vec![Finding::of(workloads::PODS, &failure)]),
            );
        }
        findings
    }
}

fn describe(lookup: &Lookup, write_ban: Option<&Failure>) -> Vec<Finding> {
    let mut findings = Vec::from_iter(lookup.installations.iter().map(|installation| {
        let name = &installation.lease.name;
        match &installation.status {
            Ok(Some(status)) => {
                let version = &status.reconciler_version;
                let list = status.controllers.join(",");
                Finding::ok(INSTALLATION, format!("{name} has version {version}, and runs {list}"))
            }
            Ok(None) => Finding::ok(INSTALLATION, format!("{name} has a status Lease")),
            Err(error) => Finding::warning(
                INSTALLATION,
                format!("{name}: {error}"),
                "run the same version of talos-reconciler as the installation",
            ),
        }
    }));
    if findings.is_empty() {
        findings.push(match lookup.start_error.as_ref().or(lookup.unanswered.as_ref()) {
            Some(failure) => Finding::of(INSTALLATION, failure),
            None => Finding::skipped(INSTALLATION, lookup.absence),
        });
    } else if let Some(failure @ Failure { cause, remedy, .. }) = write_ban {
        // A question that got no answer may hide any fault.
        let finding = if failure.is_retryable() { Finding::failed } else { Finding::warning };
        findings.push(finding(INSTALLATION, cause, remedy));
    }
    findings
}

fn last_sweep(installation: &Installation, now: Timestamp, overdue_after: Duration) -> Finding {
    let lease = &installation.lease;
    let name = &lease.name;
    let since = lease.renewed.or(lease.created).unwrap_or(now);
    let age = SignedDuration::from_secs(now.duration_since(since).as_secs().max(0));
    let is_overdue =
        now.duration_since(since).try_into().is_ok_and(|age: Duration| age > overdue_after);
    let detail = match lease.renewed {
        Some(_) => format!("a sweep of {name} last worked {age:#} ago"),
        None => format!("no sweep of {name} has worked since it was installed, {age:#} ago"),
    };
    let remedy = "see the checks of its workloads, or its pods' logs; if it was uninstalled, delete its \
                  Lease in kube-system";
    let counts = installation.status().map(|status| status.counts).unwrap_or_default();
    let Counts { failed, unreachable, drifting, pending, remaining, .. } = counts;
    let counted = format!(
        "{detail}: {failed} failed, {unreachable} unreachable, {drifting} drifting, {pending} \
         pending, {remaining} remaining"
    );
    match lease.renewed {
        _ if is_overdue => Finding::failed(LAST_SWEEP, detail, remedy),
        None => Finding::warning(LAST_SWEEP, detail, remedy),
        Some(_) if failed + remaining > 0 => {
            let remedy = "run `talos-reconciler reconcile --all --dry-run` to list the objects";
            Finding::warning(LAST_SWEEP, counted, remedy)
        }
        Some(_) => Finding::ok(LAST_SWEEP, counted),
    }
}

/// The checks of each Helm release's workloads.
async fn releases(
    api: Api<'_>,
    lookup: &Lookup,
    config: &Config,
    old_before: Timestamp,
) -> Result<Vec<Finding>, Failure> {
    let mut scopes = Vec::new();
    for (namespace, name) in lookup.installations.iter().filter_map(Installation::config_map) {
        let config_map = match api.config_map(namespace, name).await {
            Ok(Some(config_map)) => config_map,
            Err(failure) if failure.is_retryable() => return Err(failure),
            // The `installation` check already reports a ConfigMap that cannot be read.
            _ => continue,
        };
        let label = |key| Some(format!("{key}={}", config_map.labels().get(key)?));
        if let Some((name, instance)) = label(NAME_LABEL).zip(label(INSTANCE_LABEL)) {
            scopes.push((Some(namespace), format!("{name},{instance}")));
        }
    }
    if scopes.is_empty() {
        // The chart can be installed without its status Lease.
        scopes.push((None, format!("{NAME_LABEL}=talos-reconciler")));
    }
    let mut findings = Vec::new();
    for (namespace, selector) in scopes {
        let Some(found) = Workloads::list(api, namespace, &selector).await? else {
            findings.push(Finding::skipped(workloads::PODS, "these credentials may not list them"));
            continue;
        };
        findings.extend(workloads::examine(&found, old_before));
        findings.extend(found.check_admission(api).await?);
        findings.extend(found.check_sources(api, config).await?);
    }
    Ok(findings)
}
