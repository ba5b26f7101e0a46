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

/// The state of the Secret that holds a service account's long-lived token.
pub enum TokenSecret {
    Missing,
    /// The Secret has another type, so its content must not be printed.
    OtherType,
    /// kube-controller-manager has not filled the Secret in yet.
    Empty,
    /// `ca` is the API server's CA certificate, in PEM.
    Issued {
        token: String,
        ca: String,
    },
}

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

    /// Reads the Secret `name`. This needs an administrator's credentials.
    pub async fn token_secret(self, namespace: &str, name: &str) -> Result<TokenSecret, Failure> {
        let path = format!("/api/v1/namespaces/{namespace}/secrets");
        let Some(secret) = self.get::<Secret>(Step::Load, &path, name).await? else {
            return Ok(TokenSecret::Missing);
        };
        if secret.type_.as_deref() != Some("kubernetes.io/service-account-token") {
            return Ok(TokenSecret::OtherType);
        }
        let mut data = secret.data.unwrap_or_default();
        let mut text =
            |key| String::from_utf8(data.remove(key)?.0).ok().filter(|text| !text.is_empty());
        Ok(match (text("token"), text("ca.crt")) {
            (Some(token), Some(ca)) => TokenSecret::Issued { token, ca },
            _ => TokenSecret::Empty,
        })
    }
}
