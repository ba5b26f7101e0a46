//! The names of the labels, annotations and taints that we read or write.

/// The taint of a Node that waits for its cloud provider.
pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
/// The taints of a Node whose kubelet is not ready, or is not heard from.
pub const LOST: [&str; 2] = ["node.kubernetes.io/not-ready", UNREACHABLE];
/// The taint that Kubernetes gives a Node whose kubelet has stopped sending heartbeats.
pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
/// The current and the former label of a control plane's Node.
pub const CONTROL_PLANE: [&str; 2] =
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
/// The annotation that keeps a Node from being deleted, whatever its value.
pub const KEEP: &str = "talos-reconciler/keep";
/// The label that says for how long a Node may be gone before it is deleted. No kubelet may write a
/// label with this prefix.
pub const DELETE_AFTER: &str = "node-restriction.kubernetes.io/talos-reconciler-delete-after";
/// The annotation in which a kubelet with an external provider gives its `--node-ip`.
pub const PROVIDED_NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";

/// The annotation in which Talos lists, as JSON, the labels that it set from `machine.nodeLabels`.
pub const TALOS_OWNED_LABELS: &str = "talos.dev/owned-labels";

/// The label for the Talos platform.
pub const PLATFORM: &str = "node.cloudprovider.kubernetes.io/platform";
/// The label that is `spot` on a machine that can be preempted.
pub const LIFECYCLE: &str = "node.cloudprovider.kubernetes.io/lifecycle";
/// The label for the cluster's name.
pub const CLUSTER_NAME: &str = "node.cloudprovider.kubernetes.io/clustername";

/// The label that brings a Node a wake pod, or spares it one.
pub const WAKE: &str = "talos-reconciler/wake";

/// The stable and the beta label for the region.
pub const REGION: [&str; 2] =
    ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"];
/// The stable and the beta label for the zone.
pub const ZONE: [&str; 2] =
    ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
/// The stable and the beta label for the instance type.
pub const INSTANCE_TYPE: [&str; 2] =
    ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"];

/// The labels that the kubelet sets. Pods are scheduled by them, so they are never removed.
pub const KUBELET_LABELS: [&str; 5] = [
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
];

/// The annotation that records which of a Node's keys our rules set.
pub const RECORD: &str = "talos-reconciler/owned";
/// The label that holds the record's digest. No kubelet may write a label with this prefix.
pub const RECORD_DIGEST: &str = "node-restriction.kubernetes.io/talos-reconciler-owned";

/// The annotation that holds the providerID that a Node is about to get, in version 1 of that form.
pub const PROVIDER_ID_CLAIM: &str = "talos-reconciler/provider-id-claim.v1";

/// The namespace of the claims on pod CIDRs, unless a flag names another.
pub const CLAIM_NAMESPACE: &str = "talos-reconciler";
/// The namespace of the Leases that kubelets renew.
pub const NODE_LEASE_NAMESPACE: &str = "kube-node-lease";
/// The namespace of status Leases. The CLI trusts their content, so it must be a namespace in which
/// only administrators can write.
pub const STATUS_NAMESPACE: &str = "kube-system";
/// The Lease in that namespace in which all processes count the Nodes that they delete.
pub const DELETIONS_LEASE: &str = "talos-reconciler-deletions";
/// The target of the log lines that repeat what a report says.
pub const REPORT_LOG: &str = "reconciler_report";
