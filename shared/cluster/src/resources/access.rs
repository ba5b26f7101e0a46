//! Who we are, what we may do, and a service account's token. No request here stores anything.

use http::StatusCode;
use k8s_openapi::api::core::v1::Secret;
use reconciler_model::rbac::Resource;
use reconciler_model::{Failure, Step};
use serde_json::{Value, json};

use crate::Api;
use crate::client::error::unless;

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
        what: &Resource<'_>,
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

    /// The Secret `name`, if it exists. This needs an administrator's credentials.
    pub async fn secret(self, namespace: &str, name: &str) -> Result<Option<Secret>, Failure> {
        self.get(Step::Load, &format!("/api/v1/namespaces/{namespace}/secrets"), name).await
    }
}
