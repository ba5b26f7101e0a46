//! The number of a Deployment's replicas.

use reconciler_model::{Failure, Step};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::Api;

impl Api<'_> {
    /// Scales the Deployment `name`, in the namespace of our pod or of the kubeconfig's context.
    pub async fn scale(self, name: &str, replicas: u16) -> Result<(), Failure> {
        let path = format!("/apis/apps/v1/namespaces/{}/deployments", self.cluster.namespace());
        let patch = json!({"spec": {"replicas": replicas}});
        self.merge::<IgnoredAny>(Step::WriteSpec, (&path, name, Some("scale")), &patch).await?;
        Ok(())
    }
}
