//! Asks the API server whether it would admit the chart's pods. An idle installation has none, so a
//! policy that refuses them would otherwise show only when a Node is waiting.

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use reconciler_cluster::{Api, Workloads};
use reconciler_model::Failure;
use reconciler_model::rbac::{Resource, RoleScope};

use super::finding::Finding;
use super::workloads::names;

const CHECK: &str = "pod-admission";
const PODS: Resource =
    Resource { scope: RoleScope::Cluster, group: "", resource: "pods", name: None };

pub(super) async fn check(api: Api<'_>, workloads: &Workloads) -> Result<Vec<Finding>, Failure> {
    let sweeps = workloads.cron_jobs.iter().filter_map(|cron_job| {
        let job = cron_job.spec.as_ref()?.job_template.spec.as_ref()?;
        Some((&cron_job.metadata, &job.template))
    });
    let daemon_sets = workloads
        .daemon_sets
        .iter()
        .filter_map(|daemon_set| Some((&daemon_set.metadata, &daemon_set.spec.as_ref()?.template)));
    let deployments = workloads
        .deployments
        .iter()
        .filter_map(|deployment| Some((&deployment.metadata, &deployment.spec.as_ref()?.template)));
    let owners = sweeps.chain(daemon_sets).chain(deployments);
    try_join_all(owners.map(|(owner, pod)| dry_run(api, owner, pod))).await
}

async fn dry_run(
    api: Api<'_>,
    owner: &ObjectMeta,
    pod: &PodTemplateSpec,
) -> Result<Finding, Failure> {
    let (namespace, name) = names(owner);
    let subject = format!("a pod of {namespace}/{name}");
    // RBAC and admission both refuse with 403.
    if !api.may("create", &PODS, Some(namespace)).await? {
        return Ok(Finding::skipped(CHECK, format!("these credentials may not create {subject}")));
    }
    Ok(match api.dry_run_pod(namespace, name, pod).await {
        Ok(()) => Finding::ok(CHECK, format!("{subject} would be admitted")),
        Err(failure) => Finding::failed(
            CHECK,
            format!("{subject} would be refused: {}", failure.cause),
            "exempt these pods from that webhook or policy: they must start while every Node is \
             tainted",
        ),
    })
}
