# The config under which talos-cloud-controller-manager left upstream-node.json.
global:
  clusterName: lab
transformations:
  - name: web
    labels:
      node-role.kubernetes.io/web: ""
      example.com/capacity: '{{ .Spot | ternary "spot" "steady" }}'
    annotations:
      example.com/place: "{{ .Region }}/{{ .Zone }}"
    taints:
      example.com/web: only:NoSchedule
    platformMetadata:
      Zone: "{{ .Zone }}-1"
