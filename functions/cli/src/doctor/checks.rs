//! The order of the checks. A failure stops only the checks that depend on it.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use reconciler_cluster::{Api, Cluster};
use reconciler_config::Config;
use reconciler_core::Context;
use reconciler_model::{Controller, Csr, Failure, Node, Selector};
use tokio::time::Instant;

use super::finding::Finding;
use super::{DoctorOptions, credentials, nodes, rbac, release};
use crate::installation::Lookup;

/// As many as the reconciler itself makes.
const MAX_READS_AT_ONCE: usize = 64;

pub(super) struct Doctor {
    /// That of a dry run.
    pub(super) context: Context,
    pub(super) lookup: Lookup,
    pub(super) options: DoctorOptions,
    pub(super) now: Timestamp,
}

#[derive(Default)]
pub(super) struct Diagnosis {
    /// In the order in which to read them.
    pub(super) findings: Vec<Finding>,
    /// The best Node with which to test another instance of the reconciler.
    pub(super) sample: Option<String>,
}

impl Doctor {
    pub(super) async fn examine(&self) -> Diagnosis {
        let settings = &self.context.settings;
        let mut findings = vec![match settings.check() {
            Ok(()) => Finding::ok("controllers", settings.controllers.to_string()),
            Err(failure) => Finding::of("controllers", &failure),
        }];
        let config = self.context.inputs.config().await;
        findings.extend(check_config(config.as_deref()));
        // If the config is invalid, check all Nodes.
        let config = config.unwrap_or_default();
        let (talos, cluster, installation) = tokio::join!(
            self.check_talos(),
            self.check_cluster(&config),
            self.check_installation(&config)
        );
        findings.extend(talos.into_iter().chain(cluster.findings).chain(installation));
        Diagnosis { findings, ..cluster }
    }

    /// The deadline of a check that begins now.
    pub(super) fn deadline(&self) -> Instant {
        Instant::now() + self.options.timeout
    }

    /// An object that was created before this time has waited too long.
    pub(super) fn old_before(&self) -> Timestamp {
        self.now.saturating_sub(self.options.stuck_after).unwrap_or(Timestamp::MIN)
    }

    pub(super) fn max_wait(&self) -> String {
        let limit = SignedDuration::try_from(self.options.stuck_after);
        format!("{:#}", limit.unwrap_or(SignedDuration::MAX))
    }

    async fn check_talos(&self) -> Vec<Finding> {
        if !self.context.settings.needs_talos() {
            return vec![Finding::skipped("talosconfig", "these controllers do not ask Talos")];
        }
        let talos = match self.context.inputs.talos().await {
            Ok(talos) => talos,
            Err(failure) => {
                let endpoints = Finding::skipped("talos-endpoint", "the talosconfig is unusable");
                return vec![Finding::of("talosconfig", &failure), endpoints];
            }
        };
        let mut findings =
            credentials::talos(&talos, &self.context.settings, self.deadline()).await;
        for (endpoint, answer) in talos.check_endpoints(self.deadline()).await {
            findings.push(match answer {
                Ok(version) => {
                    Finding::ok("talos-endpoint", format!("{endpoint} runs Talos {version}"))
                }
                Err(failure) => Finding::of("talos-endpoint", &failure),
            });
        }
        findings
    }

    async fn check_cluster(&self, config: &Config) -> Diagnosis {
        let cluster = match self.context.inputs.cluster().await {
            Ok(cluster) => cluster,
            Err(failure) => return unreached(vec![Finding::of("kubeconfig", &failure)]),
        };
        let mut findings = vec![credentials::kubeconfig(cluster.validity, self.now)];
        match cluster.api(self.deadline()).user().await {
            Ok(user) => {
                let detail = user.map_or("answers".into(), |user| format!("knows us as {user}"));
                findings.push(Finding::ok("kubernetes", format!("{} {detail}", cluster.url())));
            }
            Err(failure) => {
                findings.push(Finding::of("kubernetes", &failure));
                return unreached(findings);
            }
        }
        let api = cluster.api(self.deadline());
        let (rights, claims, upstream, objects) = tokio::join!(
            rbac::check(api, &self.context.settings, self.options.relay),
            rbac::check_claims(api, &self.context.settings),
            release::check_upstream(api),
            self.check_cluster_objects(&cluster, config),
        );
        findings.extend(rights.into_iter().chain(claims).chain(upstream).chain(objects.findings));
        Diagnosis { findings, ..objects }
    }

    async fn check_cluster_objects(&self, cluster: &Cluster, config: &Config) -> Diagnosis {
        let api = cluster.api(self.deadline());
        let mut pending = None;
        if self.context.settings.runs(Controller::CsrApproval) {
            pending = Some(api.pending_csrs().await);
        }
        let nodes = match api.nodes(&Selector::default()).await {
            // The approver alone has no permission to list Nodes, and does not need it.
            Err(failure) if !self.works_on_nodes() && !failure.is_retryable() => {
                requesters(api, pending.iter().flatten().flatten()).await
            }
            listed => listed,
        };
        let mut findings = match &nodes {
            Ok(nodes) => self.check_nodes(config, nodes).await,
            Err(failure) => vec![Finding::of("nodes", failure)],
        };
        let nodes = nodes.unwrap_or_default();
        match pending {
            Some(Ok(pending)) => findings.extend(self.check_requests(config, &nodes, &pending)),
            Some(Err(failure)) => findings.push(Finding::of("csrs", &failure)),
            None => {}
        }
        let sample = nodes::sample(config, &nodes).filter(|_| self.works_on_nodes());
        Diagnosis { findings, sample }
    }
}

/// The Nodes that made `requests`.
async fn requesters(
    api: Api<'_>,
    requests: impl Iterator<Item = &Csr>,
) -> Result<Vec<Node>, Failure> {
    let names = BTreeSet::from_iter(requests.filter_map(Csr::requester));
    let reads = stream::iter(names).map(|name| api.node(name)).buffered(MAX_READS_AT_ONCE);
    let nodes: Vec<_> = reads.try_collect().await?;
    Ok(nodes.into_iter().flatten().collect())
}

fn check_config(config: Result<&Config, &Failure>) -> Vec<Finding> {
    let warn = |warning| {
        Finding::warning("config", format!("{warning}"), "correct that setting, or remove it")
    };
    match config {
        Err(failure) => vec![Finding::of("config", failure)],
        Ok(config) if config.warnings.is_empty() => vec![Finding::ok("config", "nothing is wrong")],
        Ok(config) => config.warnings.iter().map(warn).collect(),
    }
}

fn unreached(mut findings: Vec<Finding>) -> Diagnosis {
    let skipped = |check| Finding::skipped(check, "Kubernetes was not reached");
    findings.extend(["rights", "nodes"].map(skipped));
    Diagnosis { findings, sample: None }
}
