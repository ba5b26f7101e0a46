//! Who we are, and what we may do. No request here stores anything.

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
        let review = unless(&[404], review)?.unwrap_or_default();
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
}
