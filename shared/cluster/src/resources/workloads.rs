//! The objects of a Helm release.

use std::collections::BTreeMap;

use http::StatusCode;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use kube::api::{DynamicObject, PostParams};
use kube::core::Request;
use reconciler_model::{Failure, Metadata, Step};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::Api;
use crate::client::api::TIMEOUT;
use crate::client::error::unless;

#[derive(Debug, Deserialize)]
pub struct ConfigMap {
    pub metadata: Metadata,
    #[serde(default)]
    pub data: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Workloads {
    pub cron_jobs: Vec<CronJob>,
    pub daemon_sets: Vec<DaemonSet>,
    pub deployments: Vec<Deployment>,
    pub pods: Vec<Pod>,
    pub knative_services: Vec<DynamicObject>,
}

impl Api<'_> {
    /// The ConfigMap `name`, if it exists.
    pub async fn config_map(
        self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<ConfigMap>, Failure> {
        self.get(Step::Load, &format!("/api/v1/namespaces/{namespace}/configmaps"), name).await
    }

    /// The workloads that `selector` selects, in `namespace` or else in all. `None` if we may not
    /// list them.
    pub async fn workloads(
        self,
        namespace: Option<&str>,
        selector: &str,
    ) -> Result<Option<Workloads>, Failure> {
        let scope = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        let cron_jobs = format!("/apis/batch/v1{scope}/cronjobs");
        let daemon_sets = format!("/apis/apps/v1{scope}/daemonsets");
        let deployments = format!("/apis/apps/v1{scope}/deployments");
        let pods = format!("/api/v1{scope}/pods");
        let lists = tokio::try_join!(
            self.find(Step::List, &cron_jobs, selector, TIMEOUT),
            self.find(Step::List, &daemon_sets, selector, TIMEOUT),
            self.find(Step::List, &deployments, selector, TIMEOUT),
            self.find(Step::List, &pods, selector, TIMEOUT),
        );
        let Some((cron_jobs, daemon_sets, deployments, pods)) =
            unless(StatusCode::FORBIDDEN, lists)?
        else {
            return Ok(None);
        };
        let services = format!("/apis/serving.knative.dev/v1{scope}/services");
        let knative_services = match self.find(Step::List, &services, selector, TIMEOUT).await {
            // RBAC is checked first, so a cluster without Knative can give either answer.
            Err(error)
                if matches!(error.status, Some(StatusCode::NOT_FOUND | StatusCode::FORBIDDEN)) =>
            {
                Vec::new()
            }
            found => found?,
        };
        Ok(Some(Workloads { cron_jobs, daemon_sets, deployments, pods, knative_services }))
    }

    /// Those of all namespaces. `None` if we may not list them.
    pub async fn deployments_and_daemon_sets(self) -> Result<Option<Workloads>, Failure> {
        let lists = tokio::try_join!(
            self.find(Step::List, "/apis/apps/v1/deployments", "", TIMEOUT),
            self.find(Step::List, "/apis/apps/v1/daemonsets", "", TIMEOUT),
        );
        Ok(unless(StatusCode::FORBIDDEN, lists)?.map(|(deployments, daemon_sets)| Workloads {
            deployments,
            daemon_sets,
            ..Workloads::default()
        }))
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
        let params = PostParams { dry_run: true, ..PostParams::default() };
        let pods = Request::new(format!("/api/v1/namespaces/{namespace}/pods"));
        let request = pods.create(&params, pod.to_string().into());
        self.send::<IgnoredAny>(Step::Load, request, TIMEOUT).await?;
        Ok(())
    }

    /// Scales the Deployment `name`, in the namespace of our pod or of the kubeconfig's context.
    pub async fn scale(self, name: &str, replicas: u16) -> Result<(), Failure> {
        let namespace = &self.cluster.config.default_namespace;
        let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments");
        let patch = json!({"spec": {"replicas": replicas}});
        self.merge::<IgnoredAny>(Step::WriteSpec, (&path, name, Some("scale")), &patch).await?;
        Ok(())
    }
}
