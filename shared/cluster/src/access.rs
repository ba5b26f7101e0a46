//! Asking the API server what our credentials are good for. None of these requests stores anything.

use http::StatusCode;
use kube::api::PostParams;
use kube::core::Request;
use reconciler_model::rights::Resource;
use reconciler_model::{Failure, Step};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::Api;
use crate::api::TIMEOUT;
use crate::claims::leases;
use crate::error::unless;

const IDENTITY: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
const ACCESS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

impl Api<'_> {
    /// Who the API server takes us for. Before Kubernetes 1.28 it does not say.
    pub async fn user(self) -> Result<Option<String>, Failure> {
        let review = self.create::<Value>(Step::Load, IDENTITY, &json!({})).await;
        let review = unless(StatusCode::NOT_FOUND, review)?.unwrap_or_default();
        Ok(review["status"]["userInfo"]["username"].as_str().map(str::to_owned))
    }

    /// Whether we may do `verb` to `what` in `namespace`, or without one in the whole cluster.
    pub async fn may(
        self,
        verb: &str,
        what: &Resource,
        namespace: Option<&str>,
    ) -> Result<bool, Failure> {
        let (resource, subresource) = what.resource.split_once('/').unwrap_or((what.resource, ""));
        let review = json!({"spec": {"resourceAttributes": {
            "verb": verb,
            "group": what.group,
            "resource": resource,
            "subresource": subresource,
            "name": what.name,
            "namespace": namespace,
        }}});
        let review: Value = self.create(Step::Load, ACCESS, &review).await?;
        Ok(review["status"]["allowed"] == true)
    }

    /// Makes a Lease in `namespace` as a dry run. That needs no right to read namespaces, and also
    /// shows one that is being deleted.
    pub async fn rehearse_claim(self, namespace: &str) -> Result<(), Failure> {
        let params = PostParams { dry_run: true, ..Default::default() };
        let lease = json!({"metadata": {"generateName": "doctor-"}}).to_string();
        let request = Request::new(leases(namespace)).create(&params, lease.into());
        self.send::<IgnoredAny>(Step::Allocate, request, TIMEOUT).await?;
        Ok(())
    }
}
