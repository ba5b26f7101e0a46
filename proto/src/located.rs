//! Where Talos keeps each spec.

use crate::specs;

/// A spec with its place in the resource API.
pub trait Located: prost::Message + Default {
    /// The type's name in metrics and messages.
    const NAME: &str;
    const NAMESPACE: &str;
    /// The resource's type. Case matters.
    const TYPE: &str;
    /// The id of the one resource of this type, or empty where there are many to list.
    const ID: &str;
}

macro_rules! located {
    ($($spec:ident: $name:literal, $namespace:literal, $type:literal, $id:literal;)*) => {$(
        impl Located for specs::$spec {
            const NAME: &str = $name;
            const NAMESPACE: &str = $namespace;
            const TYPE: &str = $type;
            const ID: &str = $id;
        }
    )*};
}

located! {
    PlatformMetadata: "platformmetadata",
        "runtime", "PlatformMetadatas.talos.dev", "platformmetadata";
    SystemInformation: "systeminformation",
        "hardware", "SystemInformations.hardware.talos.dev", "systeminformation";
    AddressStatus: "addresses", "network", "AddressStatuses.net.talos.dev", "";
    AddressSpec: "addressspecs", "network-config", "AddressSpecs.net.talos.dev", "";
    HostnameStatus: "hostname", "network", "HostnameStatuses.net.talos.dev", "hostname";
    ClusterInfo: "info", "cluster", "Infos.cluster.talos.dev", "current";
    NodeIdentity: "identity", "cluster", "Identities.cluster.talos.dev", "local";
    Nodename: "nodename", "k8s", "Nodenames.kubernetes.talos.dev", "nodename";
    NodeIp: "nodeips", "k8s", "NodeIPs.kubernetes.talos.dev", "kubelet";
    NodeIpConfig: "nodeipconfig", "k8s", "NodeIPConfigs.kubernetes.talos.dev", "kubelet";
    KubePrismEndpoints: "kubeprismendpoints",
        "k8s", "KubePrismEndpoints.kubernetes.talos.dev", "k8s-cluster";
    PciDevice: "pcidevices", "hardware", "PCIDevices.hardware.talos.dev", "";
    Udevd: "udevd", "runtime", "Services.v1alpha1.talos.dev", "udevd";
    MachineType: "machinetype", "config", "MachineTypes.config.talos.dev", "machine-type";
    ExtensionStatus: "extensions", "runtime", "ExtensionStatuses.runtime.talos.dev", "";
    ControllerManagerConfig: "controllermanagerconfig",
        "controlplane", "ControllerManagerConfigs.kubernetes.talos.dev", "kube-controller-manager";
}
