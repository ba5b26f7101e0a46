//! The objects of a Helm release.

use std::collections::BTreeMap;

use http::StatusCode;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use kube::api::{DynamicObject, PostParams};
use kube::core::Request;
use reconciler_model::{Failure, Metadata, Selector, Step};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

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
    pub knative_sources: Vec<ApiServerSource>,
}

#[derive(Deserialize)]
pub struct ApiServerSource {
    pub metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
}

impl ApiServerSource {
    /// The Nodes whose updates it sends. The chart's only filter drops all updates.
    pub fn updated_nodes(&self) -> Option<Selector> {
        self.spec["filters"].is_null().then_some(())?;
        let mut resources = self.spec["resources"].as_array()?.iter();
        let nodes = resources.find(|resource| resource["kind"] == "Node")?;
        let selector = Option::<LabelSelector>::deserialize(&nodes["selector"]).ok()?;
        kube::core::Selector::try_from(selector.unwrap_or_default()).ok()?.to_string().parse().ok()
    }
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
        let sources = format!("/apis/sources.knative.dev/v1{scope}/apiserversources");
        let (knative_services, knative_sources) = tokio::try_join!(
            self.find_in_knative(&services, selector),
            self.find_in_knative(&sources, selector),
        )?;
        Ok(Some(Workloads {
            cron_jobs,
            daemon_sets,
            deployments,
            pods,
            knative_services,
            knative_sources,
        }))
    }

    async fn find_in_knative<T: DeserializeOwned>(
        self,
        path: &str,
        selector: &str,
    ) -> Result<Vec<T>, Failure> {
        match self.find(Step::List, path, selector, TIMEOUT).await {
            // RBAC is checked first, so a cluster without Knative can give either answer.
            Err(error)
                if matches!(error.status, Some(StatusCode::NOT_FOUND | StatusCode::FORBIDDEN)) =>
            {
                Ok(Vec::new())
            }
            found => Ok(found?),
        }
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
