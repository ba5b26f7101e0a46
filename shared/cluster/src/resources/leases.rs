//! Our uses of Leases: claims on pod CIDRs, kubelets' heartbeats, the count of deleted Nodes, and an
//! installation's status.

use http::header::DATE;
use ipnet::IpNet;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kube::api::{ListParams, Patch, PatchParams, Preconditions};
use kube::core::Request;
use reconciler_model::keys::{DELETIONS_LEASE, NODE_LEASE_NAMESPACE, STATUS_NAMESPACE};
use reconciler_model::{Claim, Failure, Metadata, Node, Retry, Step};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::Api;
use crate::client::api::{COMPONENT, GET_TIMEOUT, OnlyMetadata};
use crate::client::cache::Cache;
use crate::client::error::unless;

/// The label that has the version of the claim's format.
const FORMAT: &str = "talos-reconciler/claim";
const VERSION: &str = "1";
/// The label that has the uid of the claim's Node. The owner reference has it too, but is dropped
/// when a Node is deleted with `--cascade=orphan`.
const OWNER: &str = "talos-reconciler/node-uid";
/// The label by which a status Lease is found, and the annotation that holds the status.
const STATUS: &str = "talos-reconciler/status";
/// The annotation in which the chart names its ConfigMap. It is used until the first sweep has
/// written a status.
const CONFIG_MAP: &str = "talos-reconciler/config-map";
const DELETIONS: &str = "talos-reconciler/deletions";

pub type ClaimCache = Cache<OnlyMetadata, Claim>;

/// The Lease in which deleted Nodes are counted.
pub struct DeletionsLease {
    pub deletions: Option<String>,
    /// The API server's time when it was read.
    pub now: Timestamp,
    /// `None` if the Lease does not exist yet.
    version: Option<String>,
}

/// The Lease in which an installation says how its last sweep went.
#[derive(Clone, Debug)]
pub struct StatusLease {
    pub name: String,
    pub created: Option<Timestamp>,
    /// When a sweep last succeeded.
    pub renewed: Option<Timestamp>,
    /// The status that the sweep wrote, as JSON.
    pub status: Option<String>,
    /// `NAMESPACE/NAME`, if the chart made this Lease.
    pub config_map: Option<String>,
}

impl Api<'_> {
    /// Every claim in `namespace`.
    pub async fn claims(self, namespace: &str) -> Result<ClaimCache, Failure> {
        Cache::list(self, leases(namespace), to_claim).await
    }

    /// Claims `range` for `node`, and gives the claim's `resourceVersion`. It also succeeds if the
    /// range is claimed already, so read the claims up to that version to see who holds it.
    pub async fn claim(
        self,
        namespace: &str,
        range: IpNet,
        node: &Node,
    ) -> Result<Option<u64>, Failure> {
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
        match self.create::<OnlyMetadata>(Step::Allocate, &leases(namespace), &lease).await {
            Err(failure) if failure.has_status(&[404]) => Err(Failure::permanent(
                Step::Allocate,
                format!("the namespace {namespace} does not exist"),
                "create it, or name another with --claim-namespace",
            )),
            // A full quota refuses a claim before the server notices that it exists.
            Err(failure) if failure.has_status(&[403, 409]) => {
                // Unlike a get, a list by name needs no further permission.
                let by_name = format!("metadata.name={}", Claim::name(range));
                let params = ListParams::default().fields(&by_name);
                let (found, _) =
                    self.list(&leases(namespace), params, Some::<OnlyMetadata>).await?;
                match found.first() {
                    Some(claim) => Ok(claim.metadata.version()),
                    None => unless(&[409], Err(failure)),
                }
            }
            created => Ok(created?.metadata.version()),
        }
    }

    /// Deletes `claim`. The uid precondition protects a newer claim on the same range.
    pub async fn release(self, namespace: &str, claim: &Claim) -> Result<(), Failure> {
        let name = Claim::name(claim.range);
        let only = Preconditions { uid: Some(claim.uid.clone()), resource_version: None };
        unless(&[404, 409], self.delete(Step::Allocate, &leases(namespace), &name, only).await)
            .map(drop)
    }

    /// Creates a Lease in `namespace` as a dry run, to check that the namespace exists and is not
    /// being deleted. This needs no permission to read namespaces.
    pub async fn dry_run_claim(self, namespace: &str) -> Result<(), Failure> {
        self.dry_run(&leases(namespace), &json!({"metadata": {"generateName": "doctor-"}})).await
    }

    /// When the kubelet of the Node `name` last renewed its Lease, and the API server's time.
    pub async fn node_lease(self, name: &str) -> Result<(Option<Timestamp>, Timestamp), Failure> {
        let (lease, now) = self.lease(Step::ReadNode, NODE_LEASE_NAMESPACE, name).await?;
        Ok((lease.as_ref().and_then(kubelet_renewal), now))
    }

    pub async fn deletions_lease(self) -> Result<DeletionsLease, Failure> {
        let (lease, now) = self.lease(Step::Delete, STATUS_NAMESPACE, DELETIONS_LEASE).await?;
        let deletions =
            lease.as_ref().and_then(|lease| lease.annotations().get(DELETIONS).cloned());
        Ok(DeletionsLease {
            deletions,
            now,
            version: lease.and_then(|lease| lease.metadata.resource_version),
        })
    }

    /// Fails with a conflict if the Lease has changed since it was `read`.
    pub async fn write_deletions_lease(
        self,
        read: &DeletionsLease,
        deletions: &str,
    ) -> Result<(), Failure> {
        let Some(version) = &read.version else {
            // An apply has no precondition for a new object, so it creates the Lease empty.
            self.apply_lease(Step::Delete, DELETIONS_LEASE, json!({})).await?;
            let created = Failure::transient(Step::Delete, "the Lease is new", "try again");
            return Err(created.retried(Retry::Conflict));
        };
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": {DELETIONS: deletions}}});
        let lease = (&*leases(STATUS_NAMESPACE), DELETIONS_LEASE, None);
        self.merge(Step::Delete, lease, &patch).await
    }

    /// A Lease, and the API server's time. The time comes from the `Date` header, which error
    /// responses have too.
    async fn lease(
        self,
        step: Step,
        namespace: &str,
        name: &str,
    ) -> Result<(Option<Lease>, Timestamp), Failure> {
        let request = Request::new(leases(namespace)).get(name, &Default::default());
        let response = self.exchange(step, request, GET_TIMEOUT).await?;
        let lease = unless(&[404], self.decode(step, &response))?;
        let date = response.headers().get(DATE);
        let now = date.and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
        let now = now.ok_or_else(|| {
            let remedy = "configure the proxy in front of the API server to forward that header";
            Failure::permanent(step, "the API server's answer has no Date header", remedy)
        })?;
        Ok((lease, now))
    }

    /// Every status Lease, or `None` if we may not list them.
    pub async fn status_leases(self) -> Result<Option<Vec<StatusLease>>, Failure> {
        let found = self.find(Step::Load, &leases(STATUS_NAMESPACE), STATUS, GET_TIMEOUT).await;
        let convert = |lease: &Lease| StatusLease {
            name: lease.name_any(),
            created: lease.creation_timestamp().map(|time| time.0),
            renewed: renew_time(lease),
            status: lease.annotations().get(STATUS).cloned(),
            config_map: lease.annotations().get(CONFIG_MAP).cloned(),
        };
        Ok(unless(&[403], found)?.map(|found| found.iter().map(convert).collect()))
    }

    /// `alerts` go in the holder's name, because kube-state-metrics exports that, and not a Lease's
    /// annotations.
    pub async fn renew_status_lease(
        self,
        name: &str,
        status: &str,
        alerts: &[&str],
    ) -> Result<(), Failure> {
        let holder = match alerts {
            [] => COMPONENT.to_owned(),
            _ => format!("{COMPONENT}/{}", alerts.join(",")),
        };
        let lease = json!({
            "metadata": {"labels": {STATUS: ""}, "annotations": {STATUS: status}},
            "spec": {"holderIdentity": holder, "renewTime": format!("{:.6}", Timestamp::now())},
        });
        self.apply_lease(Step::WriteStatus, name, lease).await
    }

    /// A server-side apply creates or updates in one request. Unlike a POST it has the name in its
    /// path, so RBAC can limit the permission to create to this one Lease.
    async fn apply_lease(self, step: Step, name: &str, mut lease: Value) -> Result<(), Failure> {
        lease["apiVersion"] = "coordination.k8s.io/v1".into();
        lease["kind"] = "Lease".into();
        lease["metadata"]["name"] = name.into();
        let params = PatchParams::apply(COMPONENT).force();
        let request =
            Request::new(leases(STATUS_NAMESPACE)).patch(name, &params, &Patch::Apply(&lease));
        self.send::<IgnoredAny>(step, request, GET_TIMEOUT).await.map(drop)
    }
}

fn renew_time(lease: &Lease) -> Option<Timestamp> {
    Some(lease.spec.as_ref()?.renew_time.as_ref()?.0)
}

/// The later of `renewTime` and the time of the kubelet's write in `managedFields`. The first is by
/// the kubelet's clock, which may be behind. The second is by the API server's.
fn kubelet_renewal(lease: &Lease) -> Option<Timestamp> {
    let writes = lease.managed_fields().iter();
    let kubelets = writes.filter(|write| write.manager.as_deref() == Some("kubelet"));
    kubelets.filter_map(|write| Some(write.time.as_ref()?.0)).chain(renew_time(lease)).max()
}

fn leases(namespace: &str) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
}

fn to_claim(OnlyMetadata { mut metadata }: OnlyMetadata) -> Option<Claim> {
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
