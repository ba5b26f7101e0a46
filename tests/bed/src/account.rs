//! Service accounts with no more rights than they are given.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{Cluster, eventually, unique};

const NAMESPACE: &str = "kube-system";
const RBAC: &str = "rbac.authorization.k8s.io";

/// One RBAC rule, valid in the whole cluster.
#[derive(Clone, Copy, Debug)]
pub struct Right {
    /// The API group; empty for the core group.
    pub group: &'static str,
    /// The resource, or `resource/subresource`.
    pub resource: &'static str,
    /// The verbs allowed.
    pub verbs: &'static [&'static str],
    /// The only objects that it covers; empty for all.
    pub names: &'static [&'static str],
}

/// All that the `cloud-node` controller needs.
pub const CLOUD_NODE: &[Right] = &[
    Right::new("", "nodes", &["get", "list", "patch"]),
    Right::new("", "nodes/status", &["patch"]),
    Right::new("", "events", &["create", "patch"]),
];

impl Right {
    /// A right to every object of a resource.
    pub const fn new(
        group: &'static str,
        resource: &'static str,
        verbs: &'static [&'static str],
    ) -> Self {
        Self { group, resource, verbs, names: &[] }
    }

    fn rule(&self) -> Value {
        json!({
            "apiGroups": [self.group],
            "resources": [self.resource],
            "verbs": self.verbs,
            "resourceNames": self.names,
        })
    }

    fn review(&self, user: &str) -> Value {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        json!({"spec": {"user": user, "resourceAttributes": {
            "group": self.group,
            "resource": resource,
            "subresource": subresource,
            "verb": self.verbs.first(),
            "name": self.names.first(),
        }}})
    }
}

/// A service account and its credentials.
pub struct Account {
    /// The name under which the apiserver knows it.
    pub user: String,
    /// Its bearer token.
    pub token: String,
    /// A kubeconfig with that token.
    pub kubeconfig: String,
}

impl Cluster {
    /// Makes a service account with these rights alone, and returns when they are in force.
    pub async fn account(&self, rights: &[Right]) -> Result<Account> {
        let (api, name) = (self.admin()?, unique("talos-reconciler"));
        let metadata = json!({"name": name});
        let rules: Vec<_> = rights.iter().map(Right::rule).collect();
        let binding = json!({
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": name}],
        });
        let accounts = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts");
        api.create(&accounts, &json!({"metadata": metadata})).await?;
        let role = json!({"metadata": metadata, "rules": rules});
        api.create(&format!("/apis/{RBAC}/v1/clusterroles"), &role).await?;
        api.create(&format!("/apis/{RBAC}/v1/clusterrolebindings"), &binding).await?;

        let account = self.existing_account(NAMESPACE, &name).await?;
        if let Some(review) = rights.first().map(|right| right.review(&account.user)) {
            eventually("the authoriser to see the new role", async || {
                let answer = api
                    .create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)
                    .await?;
                Ok((answer["status"]["allowed"] == true).then_some(()))
            })
            .await?;
        }
        Ok(account)
    }

    /// Credentials, good for a day, for a service account that is already there.
    pub async fn existing_account(&self, namespace: &str, name: &str) -> Result<Account> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let answer =
            self.admin()?.create(&path, &json!({"spec": {"expirationSeconds": 86400}})).await?;
        let token = answer["status"]["token"].as_str().context("the apiserver gave no token")?;
        Ok(Account {
            user: format!("system:serviceaccount:{namespace}:{name}"),
            token: token.to_owned(),
            kubeconfig: self.token_kubeconfig(token),
        })
    }
}
