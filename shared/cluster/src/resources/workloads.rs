//! The objects of a Helm release.

use k8s_openapi::api::core::v1::{ConfigMap, PodTemplateSpec, Secret};
use reconciler_model::{Failure, Step};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::Api;
use crate::client::api::TIMEOUT;
use crate::client::error::unless;

impl Api<'_> {
    /// The ConfigMap `name`, if it exists.
    pub async fn config_map(
        self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<ConfigMap>, Failure> {
        self.get(Step::Load, &format!("/api/v1/namespaces/{namespace}/configmaps"), name).await
    }

    /// The Secret `name`, if it exists. This needs an administrator's credentials.
    pub async fn secret(self, namespace: &str, name: &str) -> Result<Option<Secret>, Failure> {
        self.get(Step::Load, &format!("/api/v1/namespaces/{namespace}/secrets"), name).await
    }

    /// The objects of a `resource` that have `labels`, in `namespace` or else in all. `None` if we
    /// may not list them, or the cluster does not have the API at the path `group`.
    pub async fn workloads<T: DeserializeOwned>(
        self,
        (group, resource): (&str, &str),
        namespace: Option<&str>,
        labels: &str,
    ) -> Result<Option<Vec<T>>, Failure> {
        let scope = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        let path = format!("{group}{scope}/{resource}");
        unless(&[403, 404], self.find(Step::List, &path, labels, TIMEOUT).await)
    }

    /// Sends a pod of the workload `owner` through admission, and stores nothing.
    pub async fn dry_run_pod(
        self,
        namespace: &str,
        owner: &str,
        template: &PodTemplateSpec,
    ) -> Result<(), Failure> {
        let mut pod = json!(template);
        pod["metadata"]["generateName"] = format!("{owner}-").into();
        self.dry_run(&format!("/api/v1/namespaces/{namespace}/pods"), &pod).await
    }

    /// Scales the Deployment `name`, in the namespace of our pod or of the kubeconfig's context.
    pub async fn scale(self, name: &str, replicas: u16) -> Result<(), Failure> {
        let namespace = &self.cluster.config.default_namespace;
        let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments");
        let patch = json!({"spec": {"replicas": replicas}});
        self.merge(Step::WriteSpec, (&path, name, Some("scale")), &patch).await
    }
}
