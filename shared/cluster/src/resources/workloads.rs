//! Reads the objects of a Helm release. Only commands that an operator runs by hand need them.

use std::collections::BTreeMap;

use http::StatusCode;
use kube::api::ListParams;
use kube::core::Request;
use reconciler_model::{Failure, Metadata, Step};
use serde::Deserialize;
use serde_json::Value;

use crate::Api;
use crate::api::TIMEOUT;
use crate::error::unless;

/// A ConfigMap as it was read.
#[derive(Debug, Deserialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "named as in the Kubernetes API")]
pub struct ConfigMap {
    pub metadata: Metadata,
    #[serde(default)]
    pub data: BTreeMap<String, String>,
}

/// Whole objects, by kind.
#[derive(Debug, Default)]
#[non_exhaustive]
#[expect(missing_docs, reason = "named as in the Kubernetes API")]
pub struct Workloads {
    pub cron_jobs: Vec<Value>,
    pub daemon_sets: Vec<Value>,
    pub deployments: Vec<Value>,
    pub pods: Vec<Value>,
}

#[derive(Deserialize)]
struct List {
    items: Option<Vec<Value>>,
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
        let scope = namespace.map(|it| format!("/namespaces/{it}")).unwrap_or_default();
        let list = async |group: &str, resource: &str| {
            let params = ListParams::default().labels(selector);
            let request = Request::new(format!("{group}{scope}/{resource}")).list(&params);
            let list: List = self.send(Step::List, request, TIMEOUT).await?;
            Ok(list.items.unwrap_or_default())
        };
        let lists = tokio::try_join!(
            list("/apis/batch/v1", "cronjobs"),
            list("/apis/apps/v1", "daemonsets"),
            list("/apis/apps/v1", "deployments"),
            list("/api/v1", "pods"),
        );
        let lists = unless(StatusCode::FORBIDDEN, lists)?;
        Ok(lists.map(|(cron_jobs, daemon_sets, deployments, pods)| Workloads {
            cron_jobs,
            daemon_sets,
            deployments,
            pods,
        }))
    }
}
