# Version 1 of the config, with every key. It must always load: add a file rather than change this one.
global:
  clusterName: lab
  preferIPv6: false
transformations:
  - name: storage
    nodeSelector:
      - name: on metal
        matchExpressions:
          - {key: platform, operator: In, values: [metal]}
          - {key: hostname, operator: Regexp, values: ['^node-\d+$']}
    labels:
      node-role.kubernetes.io/storage: ""
    annotations:
      example.com/host: "{{ .Hostname }}"
    taints:
      example.com/storage: ceph:NoSchedule
    platformMetadata:
      Zone: rack-1
    features:
      publicIPDiscovery: true
reconciler:
  version: 1
  identity: name
  waitForMetadata: true
  nodeSelector: "!example.com/foreign"
  enforce: [taints, topology]
  externalIP:
    includeCIDRs: [100.64.0.0/10]
    excludeCIDRs: [192.0.2.0/24]
    excludeLinks: [wg*]
