# Written in the form that several `talosctl get -o yaml` commands leave in one file.
node: 10.0.0.11
metadata:
    namespace: runtime
    type: PlatformMetadatas.talos.dev
    id: platformmetadata
    version: 1
    phase: running
spec:
    platform: nocloud
    hostname: web-1
    zone: edge-1
    spot: true
    tags:
        team: search
node: 10.0.0.11
metadata:
    namespace: hardware
    type: SystemInformations.hardware.talos.dev
    id: systeminformation
    version: 1
    phase: running
spec:
    manufacturer: QEMU
    version: "1.10"
    serialnumber: h=web-1;i=4101
    uuid: 42000000-aaaa-4bbb-8ccc-000000000003
node: 10.0.0.11
metadata:
    namespace: network
    type: AddressStatuses.net.talos.dev
    id: eth0/10.0.0.11/24
    version: 1
    phase: running
spec:
    address: 10.0.0.11/24
    linkName: eth0
    family: inet4
    scope: global
    flags: permanent
---
node: 10.0.0.11
metadata:
    namespace: network
    type: AddressStatuses.net.talos.dev
    id: eth1/198.51.100.11/24
    version: 1
    phase: running
spec:
    address: 198.51.100.11/24
    linkName: eth1
    family: inet4
    scope: global
    flags: permanent,noprefixroute
---
node: 10.0.0.11
metadata:
    namespace: network
    type: AddressStatuses.net.talos.dev
    id: eth1/198.51.100.5/32
    version: 1
    phase: running
spec:
    address: 198.51.100.5/32
    linkName: eth1
    family: inet4
    scope: global
    flags: permanent
---
node: 10.0.0.11
metadata:
    namespace: network
    type: AddressStatuses.net.talos.dev
    id: lo/127.0.0.1/8
    version: 1
    phase: running
spec:
    address: 127.0.0.1/8
    linkName: lo
    family: inet4
    scope: host
    flags: permanent
node: 10.0.0.11
metadata:
    namespace: k8s
    type: NodeIPs.kubernetes.talos.dev
    id: kubelet
    version: 1
    phase: running
spec:
    addresses:
        - 10.0.0.11
node: 10.0.0.11
metadata:
    namespace: k8s
    type: NodeIPConfigs.kubernetes.talos.dev
    id: kubelet
    version: 1
    phase: running
spec:
    excludeSubnets:
        - 10.244.0.0/16
        - 198.51.100.5
node: 10.0.0.11
metadata:
    namespace: k8s
    type: Nodenames.kubernetes.talos.dev
    id: nodename
    version: 1
    phase: running
spec:
    nodename: web-1
