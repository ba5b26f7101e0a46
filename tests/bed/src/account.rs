//! Service accounts with no more rights than they are given.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use reconciler_model::rbac::{self, Resource, Rules};
use serde_json::{Value, json};

use crate::{Api, Cluster, Request, audit, eventually, unique};

const NAMESPACE: &str = "kube-system";
const RBAC: &str = "rbac.authorization.k8s.io";

/// The default of `--claim-namespace`.
pub const CLAIM_NAMESPACE: &str = "talos-reconciler";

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
    /// Makes a service account with the least rights for `controllers`, written as for the flag.
    pub async fn account_for(&self, controllers: &str) -> Result<Account> {
        self.account(&rbac::to_reconcile(&controllers.parse().map_err(anyhow::Error::msg)?)).await
    }

    /// The same for a relay that reconciles by itself.
    pub async fn relay_account_for(&self, controllers: &str) -> Result<Account> {
        let controllers = controllers.parse().map_err(anyhow::Error::msg)?;
        self.account(&rbac::to_watch_and_reconcile(&controllers)).await
    }

    /// Makes a service account with these rights alone, and returns when they are in force.
    pub async fn account(&self, rights: &Rules<'_>) -> Result<Account> {
        let (api, name) = (self.admin()?, unique("talos-reconciler"));
        let accounts = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts");
        api.create(&accounts, &json!({"metadata": {"name": name}})).await?;
        let account = self.existing_account(NAMESPACE, &name).await?;
        let home =
            |resource: &Resource| resource.scope.namespace(CLAIM_NAMESPACE).unwrap_or_default();
        for namespace in BTreeSet::from_iter(rights.keys().map(home)) {
            let here = Vec::from_iter(rights.iter().filter(|it| home(it.0) == namespace));
            let Some(&(resource, verbs)) = here.first() else { continue };
            let rules = here.iter().map(|(it, verbs)| {
                let names = Vec::from_iter(it.name);
                json!({"apiGroups": [it.group], "resources": [it.resource], "verbs": verbs, "resourceNames": names})
            });
            grant(&api, namespace, &name, rules.collect()).await?;
            until_allowed(&api, &account.user, namespace, resource, verbs.first().copied()).await?;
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

    /// Every request that `account` has made, in order, from the apiserver's audit log.
    pub fn requests(&self, account: &Account) -> Result<Vec<Request>> {
        audit::requests(&self.files, &account.user)
    }
}

/// Binds `rules` to the account `name`: in `namespace`, or if that is empty in the whole cluster.
async fn grant(api: &Api, namespace: &str, name: &str, rules: Value) -> Result<()> {
    let (kind, roles) = match namespace {
        "" => ("ClusterRole", format!("/apis/{RBAC}/v1/clusterrole")),
        _ => {
            // If it neither exists nor can be made, the role below says so.
            _ = api.create("/api/v1/namespaces", &json!({"metadata": {"name": namespace}})).await;
            ("Role", format!("/apis/{RBAC}/v1/namespaces/{namespace}/role"))
        }
    };
    let binding = json!({
        "metadata": {"name": name},
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": name}],
    });
    api.create(&format!("{roles}s"), &json!({"metadata": {"name": name}, "rules": rules})).await?;
    api.create(&format!("{roles}bindings"), &binding).await.map(drop)
}

async fn until_allowed(
    api: &Api,
    user: &str,
    namespace: &str,
    on: &Resource<'_>,
    verb: Option<&str>,
) -> Result<()> {
    let (resource, subresource) = on.resource.split_once('/').unwrap_or((on.resource, ""));
    let review = json!({"spec": {"user": user, "resourceAttributes": {
        "namespace": namespace,
        "group": on.group,
        "resource": resource,
        "subresource": subresource,
        "verb": verb,
        "name": on.name,
    }}});
    eventually("the authoriser to see the new role", async || {
        let answer =
            api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).await?;
        Ok((answer["status"]["allowed"] == true).then_some(()))
    })
    .await
}
