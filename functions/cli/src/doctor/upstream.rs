//! Finds the Talos cloud controller manager. It and the reconciler would undo each other's writes.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use reconciler_cluster::{Api, Workloads};

use super::finding::Finding;
use super::workloads::names;

const CHECK: &str = "upstream";
/// Its objects' names and labels can be changed with a value, but mirrors keep the image's name.
const IMAGE: &str = "talos-cloud-controller-manager";

pub(super) async fn check(api: Api<'_>) -> Option<Finding> {
    let Workloads { deployments, daemon_sets, .. } = match api.deployments_and_daemon_sets().await {
        Ok(Some(workloads)) => workloads,
        Ok(None) => {
            return Some(Finding::skipped(CHECK, "these credentials may not list Deployments"));
        }
        Err(failure) => return Some(Finding::of(CHECK, &failure)),
    };
    let deployments = deployments.iter().filter_map(|deployment| {
        let spec = deployment.spec.as_ref().filter(|spec| spec.replicas != Some(0))?;
        Some((&deployment.metadata, &spec.template))
    });
    let daemon_sets = daemon_sets
        .iter()
        .filter_map(|daemon_set| Some((&daemon_set.metadata, &daemon_set.spec.as_ref()?.template)));
    let found = deployments.chain(daemon_sets).filter(|(_, pod)| is_upstream(pod));
    let found = Vec::from_iter(found.map(|(metadata, _)| {
        let (namespace, name) = names(metadata);
        format!("{namespace}/{name}")
    }));
    let detail = "the Talos cloud controller manager is installed";
    let remedy = "run only one of the two, or they undo each other's writes; see docs/migration.md";
    Finding::failed(CHECK, detail, remedy).about(found.iter().map(String::as_str))
}

fn is_upstream(pod: &PodTemplateSpec) -> bool {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    containers.filter_map(|container| container.image.as_deref()).any(|image| {
        let name = image.rsplit('/').next().unwrap_or(image);
        name.split([':', '@']).next() == Some(IMAGE)
    })
}
