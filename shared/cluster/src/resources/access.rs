//! Asks the API server who we are and what we may do. None of these requests stores anything.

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
    /// Our user name. `None` before Kubernetes 1.28, which has no API for this.
    pub async fn user(self) -> Result<Option<String>, Failure> {
        let review = self.create::<Value>(Step::Load, IDENTITY, &json!({})).await;
        let review = unless(StatusCode::NOT_FOUND, review)?.unwrap_or_default();
        Ok(review["status"]["userInfo"]["username"].as_str().map(str::to_owned))
    }

    /// Whether RBAC allows `verb` on `what` in `namespace`, or cluster-wide if that is `None`.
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

    /// Creates a Lease in `namespace` as a dry run, to check that the namespace exists and is not
    /// being deleted. This needs no permission to read namespaces.
    pub async fn rehearse_claim(self, namespace: &str) -> Result<(), Failure> {
        let params = PostParams { dry_run: true, ..Default::default() };
        let lease = json!({"metadata": {"generateName": "doctor-"}}).to_string();
        let request = Request::new(leases(namespace)).create(&params, lease.into());
        self.send::<IgnoredAny>(Step::Allocate, request, TIMEOUT).await?;
        Ok(())
    }
}
