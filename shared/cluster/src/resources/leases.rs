//! Claims on pod CIDRs, kept as Leases.

use http::StatusCode;
use ipnet::IpNet;
use kube::api::ListParams;
use reconciler_model::{Claim, Failure, Metadata, Node, Step};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::Api;

/// The label that has the version of the claim's format.
const FORMAT: &str = "talos-reconciler/claim";
const VERSION: &str = "1";
/// The label that has the uid of the claim's Node. The owner reference has it too, but is dropped
/// when a Node is deleted with `--cascade=orphan`.
const OWNER: &str = "talos-reconciler/node-uid";

#[derive(Deserialize)]
struct Lease {
    metadata: Metadata,
}

impl Api<'_> {
    /// Every claim in `namespace`.
    pub async fn claims(self, namespace: &str) -> Result<Vec<Claim>, Failure> {
        self.list(&leases(namespace), ListParams::default(), to_claim).await
    }

    /// Claims `range` for `node`. It also succeeds if another Node already has the claim, so call
    /// [`Api::claims`] afterwards to see who holds it.
    pub async fn claim(self, namespace: &str, range: IpNet, node: &Node) -> Result<(), Failure> {
        let Metadata { name, uid, .. } = &node.metadata;
        let lease = json!({
            "metadata": {
                "name": Claim::name(range),
                "labels": {FORMAT: VERSION, OWNER: uid},
                // The garbage collector then frees the range as soon as the Node is deleted.
                "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}],
            },
            "spec": {"holderIdentity": name},
        });
        match self.create::<IgnoredAny>(Step::Allocate, &leases(namespace), &lease).await {
            Err(error) if error.status == Some(StatusCode::NOT_FOUND) => Err(Failure::lasting(
                Step::Allocate,
                format!("the namespace {namespace} does not exist"),
                "create it, or name another with --claim-namespace",
            )),
            Err(error) if error.status != Some(StatusCode::CONFLICT) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Deletes `claim`. The uid precondition protects a newer claim on the same range.
    pub async fn release(self, namespace: &str, claim: &Claim) -> Result<(), Failure> {
        let (name, uid) = (Claim::name(claim.range), Some(claim.uid.clone()));
        let only = kube::api::Preconditions { uid, resource_version: None };
        match self.delete(Step::Allocate, &leases(namespace), &name, only).await {
            Err(error)
                if !matches!(error.status, Some(StatusCode::NOT_FOUND | StatusCode::CONFLICT)) =>
            {
                Err(error.into())
            }
            _ => Ok(()),
        }
    }
}

pub(crate) fn leases(namespace: &str) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
}

fn to_claim(Lease { mut metadata }: Lease) -> Option<Claim> {
    let is_known = metadata.labels.get(FORMAT).is_some_and(|version| version == VERSION);
    let owner = metadata.labels.remove(OWNER).filter(|_| is_known);
    Some(Claim { range: Claim::range(&metadata.name)?, uid: metadata.uid, owner })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(lease: &str) -> Claim {
        to_claim(serde_json::from_str(lease).unwrap()).unwrap()
    }

    const VERSION_1: &str = include_str!("../../../../tests/data/claim-v1.json");

    #[test]
    fn a_version_1_claim_opens() {
        let claim = read(VERSION_1);
        assert_eq!(claim.range.to_string(), "10.244.1.0/24");
        assert_eq!(claim.owner.unwrap(), "f57b6d05-aec9-4888-bde5-45a6f9eff102");
    }

    #[test]
    fn a_later_version_keeps_its_range_and_is_nobodys_to_delete() {
        let claim = read(&VERSION_1.replace(r#"claim": "1""#, r#"claim": "2""#));
        assert_eq!((claim.range.to_string(), claim.owner), ("10.244.1.0/24".into(), None));
    }
}
