//! Where Talos keeps each spec.

use crate::specs;

/// A spec with its place in the resource API.
pub trait Located: prost::Message + Default {
    /// The resource's namespace.
    const NAMESPACE: &str;
    /// The resource's type. Case matters.
    const TYPE: &str;
    /// The id of the one resource of this type, or empty where there are many to list.
    const ID: &str;
}

macro_rules! located {
    ($($spec:ident: $namespace:literal, $type:literal, $id:literal;)*) => {$(
        impl Located for specs::$spec {
            const NAMESPACE: &str = $namespace;
            const TYPE: &str = $type;
            const ID: &str = $id;
        }
    )*};
}

located! {
    PlatformMetadata: "runtime", "PlatformMetadatas.talos.dev", "platformmetadata";
    SystemInformation: "hardware", "SystemInformations.hardware.talos.dev", "systeminformation";
    AddressStatus: "network", "AddressStatuses.net.talos.dev", "";
    AddressSpec: "network-config", "AddressSpecs.net.talos.dev", "";
    HostnameStatus: "network", "HostnameStatuses.net.talos.dev", "hostname";
    ClusterInfo: "cluster", "Infos.cluster.talos.dev", "current";
    NodeIdentity: "cluster", "Identities.cluster.talos.dev", "local";
    Nodename: "k8s", "Nodenames.kubernetes.talos.dev", "nodename";
    NodeLabel: "k8s", "NodeLabelSpecs.k8s.talos.dev", "";
    NodeIp: "k8s", "NodeIPs.kubernetes.talos.dev", "kubelet";
    NodeIpConfig: "k8s", "NodeIPConfigs.kubernetes.talos.dev", "kubelet";
    KubePrismEndpoints: "k8s", "KubePrismEndpoints.kubernetes.talos.dev", "k8s-cluster";
    PciDevice: "hardware", "PCIDevices.hardware.talos.dev", "";
    Udevd: "runtime", "Services.v1alpha1.talos.dev", "udevd";
    MachineType: "config", "MachineTypes.config.talos.dev", "machine-type";
    ExtensionStatus: "runtime", "ExtensionStatuses.runtime.talos.dev", "";
    ControllerManagerConfig:
        "controlplane", "ControllerManagerConfigs.kubernetes.talos.dev", "kube-controller-manager";
    NodeCidrMaskSizes:
        "controlplane", "ControllerManagerConfigs.kubernetes.talos.dev", "kube-controller-manager";
}
