# Version 2 of the config, with every key and optional fact of 0.1.1. It must always load: add a file rather than change this one.
global:
  clusterName: lab
  PreferIPv6: true
transformations:
  - name: gpu
    nodeSelector:
      - name: by device
        matchExpressions:
          - {key: 'pciDevices.10de:*:03', operator: Gt, values: [3]}
          - {key: machineType, operator: In, values: [worker]}
          - {key: talosVersion, operator: Semver, values: ['>=1.12-0']}
      - name: by name
        matchExpressions:
          - {key: extensions.nvidia-container-toolkit-lts, operator: Exists}
          - {key: omniLabels.omni.sidero.dev/machine-set, operator: NotIn, values: [prod-storage]}
          - {key: tags.spare, operator: DoesNotExist}
    labels:
      example.com/gpus: '{{ .PCIDevices | pciMatch "10de:*:03" | len }}'
    annotations:
      example.com/talos: '{{ with semver .TalosVersion }}{{ .Major }}.{{ .Minor }}{{ end }}'
    taints:
      nvidia.com/gpu: present:NoSchedule
    platformMetadata:
      Region: west
      Zone: '{{ .OmniLabels.site }}'
      InstanceType: '{{ .SKUNumber }}'
      ProviderID: 'sidero://{{ .UUID }}'
      Spot: false
    features:
      publicIPDiscovery: true
reconciler:
  version: 2
  identity: name-or-uuid
  waitForMetadata: false
  nodeSelector:
    matchLabels: {example.com/pool: ours}
    matchExpressions:
      - {key: example.com/cloud, operator: NotIn, values: [hcloud]}
  enforce: [taints, topology]
  externalIP:
    includeCIDRs: [100.64.0.0/10]
    excludeCIDRs: [192.0.2.0/24]
    excludeLinks: [wg*]
