//! Reads the workloads of Helm releases, and makes the checks that need the API server's answer.

use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use kube::api::DynamicObject;
use reconciler_cluster::Api;
use reconciler_config::Config;
use reconciler_model::rbac::{Resource, RoleScope};
use reconciler_model::{Failure, Node, Selector};
use serde::Deserialize;
use serde_json::Value;

use super::finding::Finding;
use super::workloads::{KNATIVE, names};

const DAEMON_SETS: (&str, &str) = ("/apis/apps/v1", "daemonsets");
const DEPLOYMENTS: (&str, &str) = ("/apis/apps/v1", "deployments");
const PODS: Resource =
    Resource { scope: RoleScope::Cluster, group: "", resource: "pods", name: None };
/// Its objects' names and labels can be changed with a value, but mirrors keep the image's name.
const UPSTREAM_IMAGE: &str = "talos-cloud-controller-manager";

#[derive(Default)]
pub(super) struct Workloads {
    pub(super) cron_jobs: Vec<CronJob>,
    pub(super) daemon_sets: Vec<DaemonSet>,
    pub(super) deployments: Vec<Deployment>,
    pub(super) pods: Vec<Pod>,
    pub(super) knative_services: Vec<DynamicObject>,
    pub(super) knative_sources: Vec<DynamicObject>,
}

impl Workloads {
    /// Those with `labels`, in `namespace` or else in all. `None` if we may not list them.
    pub(super) async fn list(
        api: Api<'_>,
        namespace: Option<&str>,
        labels: &str,
    ) -> Result<Option<Self>, Failure> {
        let lists = tokio::try_join!(
            api.workloads(("/apis/batch/v1", "cronjobs"), namespace, labels),
            api.workloads(DAEMON_SETS, namespace, labels),
            api.workloads(DEPLOYMENTS, namespace, labels),
            api.workloads(("/api/v1", "pods"), namespace, labels),
            api.workloads(("/apis/serving.knative.dev/v1", "services"), namespace, labels),
            api.workloads(("/apis/sources.knative.dev/v1", "apiserversources"), namespace, labels),
        )?;
        let (Some(cron_jobs), Some(daemon_sets), Some(deployments), Some(pods), services, sources) =
            lists
        else {
            return Ok(None);
        };
        let knative_services = services.unwrap_or_default();
        let knative_sources = sources.unwrap_or_default();
        Ok(Some(Self {
            cron_jobs,
            daemon_sets,
            deployments,
            pods,
            knative_services,
            knative_sources,
        }))
    }

    /// Each workload's metadata, with the pod that it makes.
    fn templates(&self) -> impl Iterator<Item = (&ObjectMeta, &PodTemplateSpec)> {
        let sweeps = self.cron_jobs.iter().filter_map(|cron_job| {
            let job = cron_job.spec.as_ref()?.job_template.spec.as_ref()?;
            Some((&cron_job.metadata, &job.template))
        });
        let daemon_sets = self
            .daemon_sets
            .iter()
            .filter_map(|set| Some((&set.metadata, &set.spec.as_ref()?.template)));
        let deployments = self.deployments.iter().filter_map(|deployment| {
            Some((&deployment.metadata, &deployment.spec.as_ref()?.template))
        });
        sweeps.chain(daemon_sets).chain(deployments)
    }

    /// Asks whether the pods would be admitted. An idle installation has none, so a policy that
    /// refuses them would otherwise show only when a Node is waiting.
    pub(super) async fn check_admission(&self, api: Api<'_>) -> Result<Vec<Finding>, Failure> {
        const CHECK: &str = "pod-admission";
        let dry_run = async |(owner, pod)| {
            let (namespace, name) = names(owner);
            let subject = format!("a pod of {namespace}/{name}");
            // RBAC and admission both refuse with 403.
            if !api.may("create", &PODS, Some(namespace)).await? {
                return Ok(Finding::skipped(
                    CHECK,
                    format!("these credentials may not create {subject}"),
                ));
            }
            Ok(match api.dry_run_pod(namespace, name, pod).await {
                Ok(()) => Finding::ok(CHECK, format!("{subject} would be admitted")),
                Err(failure) => Finding::failed(
                    CHECK,
                    format!("{subject} would be refused: {}", failure.cause),
                    "exempt these pods from that webhook or policy: they must start while every Node \
                     is tainted",
                ),
            })
        };
        try_join_all(self.templates().map(dry_run)).await
    }

    /// Finds the Nodes that an ApiServerSource watches for ever.
    ///
    /// A Node leaves the source's selector when we label it. We never write to a Node that the config
    /// leaves out, and the source's selector cannot express every `reconciler.nodeSelector`.
    pub(super) async fn check_sources(
        &self,
        api: Api<'_>,
        config: &Config,
    ) -> Result<Vec<Finding>, Failure> {
        let is_left_out =
            |node: &&Node| !config.reconciler.node_selector.matches(&node.metadata.labels);
        let mut findings = Vec::new();
        for source in &self.knative_sources {
            let Some(selector) = updated_nodes(&source.data["spec"]) else { continue };
            let watched = api.nodes(&selector).await?;
            let (namespace, name) = names(&source.metadata);
            let detail = format!(
                "{namespace}/{name} wakes the Service at each heartbeat of Nodes that \
                 reconciler.nodeSelector leaves out"
            );
            let remedy =
                "leave them out with the chart's wake.nodeSelector or wake.excludeNodes too";
            let unselected = watched.iter().filter(is_left_out).map(Node::name);
            findings.extend(Finding::warning(KNATIVE, detail, remedy).about(unselected));
        }
        Ok(findings)
    }
}

/// The Nodes whose updates an ApiServerSource sends. The chart's only filter drops all updates.
fn updated_nodes(spec: &Value) -> Option<Selector> {
    spec["filters"].is_null().then_some(())?;
    let nodes = spec["resources"].as_array()?.iter().find(|resource| resource["kind"] == "Node")?;
    let selector = Option::<LabelSelector>::deserialize(&nodes["selector"]).ok()?;
    kube::core::Selector::try_from(selector.unwrap_or_default()).ok()?.to_string().parse().ok()
}

/// Finds the Talos cloud controller manager. It and the reconciler would undo each other's writes.
pub(super) async fn check_upstream(api: Api<'_>) -> Option<Finding> {
    const CHECK: &str = "upstream";
    let lists = tokio::try_join!(
        api.workloads(DEPLOYMENTS, None, ""),
        api.workloads(DAEMON_SETS, None, "")
    );
    let mut all = match lists {
        Ok((Some(deployments), Some(daemon_sets))) => {
            Workloads { deployments, daemon_sets, ..Workloads::default() }
        }
        Ok(_) => {
            return Some(Finding::skipped(CHECK, "these credentials may not list Deployments"));
        }
        Err(failure) => return Some(Finding::of(CHECK, &failure)),
    };
    all.deployments
        .retain(|deployment| deployment.spec.as_ref().is_some_and(|spec| spec.replicas != Some(0)));
    let found = all.templates().filter(|(_, pod)| is_upstream(pod)).map(|(owner, _)| names(owner));
    let detail = "the Talos cloud controller manager is installed";
    let remedy = "run only one of the two, or they undo each other's writes; see docs/migration.md";
    Finding::failed(CHECK, detail, remedy)
        .about(found.map(|(namespace, name)| format!("{namespace}/{name}")))
}

fn is_upstream(pod: &PodTemplateSpec) -> bool {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    containers.filter_map(|container| container.image.as_deref()).any(|image| {
        let name = image.rsplit('/').next().unwrap_or(image);
        name.split([':', '@']).next() == Some(UPSTREAM_IMAGE)
    })
}
