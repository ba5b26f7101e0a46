# Values as a user of the Talos cloud controller manager's chart would have them. The rule is the
# one under which that controller left upstream-node.json.
image:
  repository: registry.example.com/mirror/talos-cloud-controller-manager
  tag: v1.11.0
  pullPolicy: Always
replicaCount: 2
logVerbosityLevel: 3
enabledControllers: [cloud-node, node-csr-approval]
extraArgs: [--leader-elect=true, --concurrent-node-syncs=4]
service:
  annotations: {prometheus.io/scrape: "true"}
podSecurityContext: {runAsUser: 10258, fsGroup: 10258}
resources:
  limits: {memory: 128Mi}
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
