//! Checks an installation with the reconciler's own inputs, and writes nothing.
//!
//! A failure stops only the checks that depend on it. Start at [`Reconciler::examine`].

mod expiry;
mod installation;
mod objects;
mod omni;
mod rights;
mod uuids;
mod wake;
mod workloads;

use std::time::Duration;

use jiff::Timestamp;
use reconciler_cluster::{Api, Cluster};
use reconciler_config::Config;
use reconciler_model::{Failure, Finding, Selector};
use tokio::time::Instant;

use crate::attempt::Pass;
use crate::engine::Attempts;
use crate::inspection::MaxWait;
use crate::item::Item;
use crate::reconciler::Reconciler;

/// How to examine.
#[derive(Clone, Copy, Debug)]
pub struct Examination {
    /// Whether to also check the permissions that a relay needs.
    pub relay: bool,
    /// How long an object may wait for us before that is a problem.
    pub stuck_after: Duration,
    /// How long each check may take.
    pub limit: Duration,
}

impl Examination {
    fn max_wait(self) -> MaxWait {
        MaxWait { now: Timestamp::now(), limit: self.stuck_after }
    }
}

/// What an examination found.
#[derive(Debug, Default)]
pub struct Diagnosis {
    /// In the order in which to read them.
    pub findings: Vec<Finding>,
    /// The best Node with which to test another instance of the reconciler.
    pub sample: Option<String>,
}

impl Reconciler {
    /// Runs every check.
    pub async fn examine(&self, how: Examination) -> Diagnosis {
        let config = self.context.inputs.config().await;
        let mut findings = vec![self.examine_options()];
        findings.extend(examine_config(config.as_deref()));
        // If the config is invalid, check all Nodes.
        let config = config.unwrap_or_default();
        let (cluster, talos) =
            tokio::join!(self.examine_cluster(&config, how), self.examine_talos(how));
        findings.extend(talos.into_iter().chain(cluster.findings));
        Diagnosis { findings, ..cluster }
    }

    fn examine_options(&self) -> Finding {
        match self.queue.worker().controllers.check_options() {
            Err(failure) => Finding::of("controllers", &failure),
            Ok(()) => Finding::ok("controllers", self.options().controllers.to_string()),
        }
    }

    async fn examine_talos(&self, how: Examination) -> Vec<Finding> {
        if !self.options().needs_talos() {
            return vec![Finding::skipped("talosconfig", "these controllers do not ask Talos")];
        }
        let talos = match self.context.inputs.talos().await {
            Ok(talos) => talos,
            Err(failure) => {
                let endpoints = Finding::skipped("talos-endpoint", "the talosconfig is unusable");
                return vec![Finding::of("talosconfig", &failure), endpoints];
            }
        };
        let credentials = match talos.omni_key() {
            Some(key) => {
                let controllers = &self.options().controllers;
                omni::examine(&talos, &key, controllers, Instant::now() + how.limit).await
            }
            None => {
                vec![expiry::talosconfig(talos.not_before(), talos.not_after(), Timestamp::now())]
            }
        };
        let endpoints = talos.check_endpoints(Instant::now() + how.limit).await;
        let endpoints = endpoints.into_iter().map(|(endpoint, answer)| match answer {
            Ok(version) => {
                Finding::ok("talos-endpoint", format!("{endpoint} runs Talos {version}"))
            }
            Err(failure) => Finding::of("talos-endpoint", &failure),
        });
        credentials.into_iter().chain(endpoints).collect()
    }

    async fn examine_cluster(&self, config: &Config, how: Examination) -> Diagnosis {
        let mut findings = Vec::new();
        let cluster = self.context.inputs.cluster().await;
        let cluster = match &cluster {
            Ok(cluster) => cluster,
            Err(failure) => return unreached(vec![Finding::of("kubeconfig", failure)]),
        };
        findings.push(expiry::kubeconfig(
            cluster.not_before(),
            cluster.not_after(),
            Timestamp::now(),
        ));
        match check_connection(cluster, how).await {
            Ok(finding) => findings.push(finding),
            Err(failure) => {
                findings.push(Finding::of("kubernetes", &failure));
                return unreached(findings);
            }
        }

        let api = cluster.api(Instant::now() + how.limit);
        let (rights, claims, nodes, requests) = tokio::join!(
            rights::examine(api, self.options(), how.relay),
            rights::claims(api, self.options()),
            self.examine_nodes(api, config, how),
            self.examine_requests(api, how.max_wait()),
        );
        findings.extend(rights.into_iter().chain(claims).chain(nodes.findings).chain(requests));
        Diagnosis { findings, ..nodes }
    }

    async fn examine_nodes(&self, api: Api<'_>, config: &Config, how: Examination) -> Diagnosis {
        let controllers = &self.queue.worker().controllers;
        if controllers.nodes.is_empty() {
            return Diagnosis::default();
        }
        let item = Item::until(Instant::now() + how.limit);
        let nodes = match api.nodes(&Selector::default()).await {
            Ok(nodes) => nodes,
            Err(failure) => {
                return Diagnosis { findings: vec![Finding::of("nodes", &failure)], sample: None };
            }
        };
        let wake = wake::examine(api, config, &nodes).await;
        // If this fails, so does the check of the config or of the talosconfig.
        let pass = Pass::new(&self.context, &item, true);
        let attempt = Attempts::new(&pass).begin().await.ok();
        let max_wait = how.max_wait();
        let mut findings =
            objects::nodes(controllers, attempt.as_ref(), config, &nodes, max_wait).await;
        findings.extend(wake);
        Diagnosis { findings, sample: objects::sample(config, &nodes) }
    }

    async fn examine_requests(&self, api: Api<'_>, max_wait: MaxWait) -> Option<Finding> {
        self.options().controllers.work_on_csrs().then_some(())?;
        Some(match api.pending_csrs().await {
            Ok(pending) => objects::requests(&pending, max_wait),
            Err(failure) => Finding::of("csrs", &failure),
        })
    }
}

fn examine_config(config: Result<&Config, &Failure>) -> Vec<Finding> {
    let remedy = "correct that setting, or remove it";
    match config {
        Err(failure) => vec![Finding::of("config", failure)],
        Ok(config) if config.warnings.is_empty() => vec![Finding::ok("config", "nothing is wrong")],
        Ok(config) => Vec::from_iter(
            config.warnings.iter().map(|it| Finding::warning("config", it.to_string(), remedy)),
        ),
    }
}

async fn check_connection(cluster: &Cluster, how: Examination) -> Result<Finding, Failure> {
    let user = cluster.api(Instant::now() + how.limit).user().await?;
    let detail = user.map_or("answers".into(), |user| format!("knows us as {user}"));
    Ok(Finding::ok("kubernetes", format!("{} {detail}", cluster.url())))
}

fn unreached(mut findings: Vec<Finding>) -> Diagnosis {
    findings
        .extend(["rights", "nodes"].map(|it| Finding::skipped(it, "Kubernetes was not reached")));
    Diagnosis { findings, sample: None }
}
