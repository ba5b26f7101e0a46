image:
  # -- Where you pushed the image. Required.
  repository: ""
  # -- The tag. By default, the chart's `appVersion`.
  tag: ""
  # -- With `Always`, every sweep asks the registry.
  pullPolicy: IfNotPresent
# -- Secrets with which to pull it, each as `{name: NAME}`.
imagePullSecrets: []

# -- Any of `cloud-node`, `node-csr-approval`, `node-ipam-controller` and `cloud-node-lifecycle`.
# `*` means `cloud-node` alone. The RBAC follows this list.
enabledControllers:
  - cloud-node
  - node-csr-approval
# -- What `node-csr-approval` checks a request against: `talos` or `node`.
csrVerify: talos
claimNamespace:
  # -- Where `node-ipam-controller` keeps its Leases.
  name: talos-reconciler
  # -- Whether to create that namespace. It stays when the release is uninstalled.
  create: true
# -- More flags for every workload. One that only upstream has is left out, with a note.
extraArgs: []
# -- From 4 up, debug lines are logged too.
logVerbosityLevel: 2
# -- `text` or `json`.
logFormat: text

# -- The rules, as in upstream's chart. Quote a value such as `007` or `1.10`, or Helm reads it as a number.
transformations: []
config:
  global:
    # -- The value of the `clustername` label.
    clusterName: ""
    # -- Whether IPv6 is the preferred family.
    preferIPv6: false
  reconciler:
    # -- The version of the config's format.
    version: 1
    # -- The proof that a machine is a Node's: `name`, `name-or-uuid` or `none`.
    identity: name
    # -- Whether to wait for a cloud that always supplies a providerID and has not yet.
    waitForMetadata: true
    # -- A label selector for the Nodes to handle. Empty means all.
    nodeSelector: ""
    # -- The drift to correct and not only report: `taints`, `topology`.
    enforce: []
    externalIP:
      # -- Ranges that count as public.
      includeCIDRs: []
      # -- Ranges that are never published.
      excludeCIDRs: []
      # -- Links whose addresses are never published.
      excludeLinks: []
# -- A whole config file, kept byte for byte, in place of `config` and `transformations`:
# `--set-file configFile=ccm-config.yaml`.
configFile: ""
configCheck:
  # -- Runs a hook that fails an upgrade whose config has an error.
  enabled: true

statusLease:
  # -- Has each sweep that worked renew a Lease in `kube-system`, for alerts and for commands that you run by hand.
  enabled: true
prometheusRule:
  # -- Adds alerts on the metrics of kube-state-metrics, for the Prometheus Operator.
  enabled: false
  # -- The PrometheusRule's labels, for a Prometheus that selects by them.
  labels: {}
  # -- How long ago a sweep may last have worked. Keep it above the sweep's interval.
  sweepOverdueMinutes: 30
  # -- How long a Node may stay tainted.
  nodeUninitializedMinutes: 10
  # -- How long a kubelet's certificate request may stay pending.
  certificatePendingMinutes: 30

wake:
  # -- Has a new Node start the reconciler, which then scales itself back to zero.
  # It is off in any case without `cloud-node`, with a relay, and before Kubernetes 1.30.
  enabled: true
  # -- How many pods a wake-up starts. They go to different control planes, so that one may be sick.
  replicas: 2
  # -- How long they stay after the last work.
  idleSeconds: 30
  # -- A label selector for the Nodes that may wake it, besides `reconciler.nodeSelector`.
  nodeSelector: ""
  # -- The names of Nodes that must not wake it. `talos-reconciler doctor` suggests them.
  excludeNodes: []
kubePrism:
  # -- KubePrism's port on every machine, or 0 if it is off.
  port: 7445

bootstrap:
  # -- Runs one sweep at each install and upgrade.
  enabled: true
sweep:
  # -- Runs the sweep as a CronJob.
  enabled: true
  # -- Its schedule.
  # @default -- every 5 minutes with the wake trigger, else every minute
  schedule: ""
  # -- The limit for one sweep, the bootstrap Job's included.
  timeoutSeconds: 120

relay:
  # -- Runs the relay, which watches and reconciles at once, as a Deployment.
  enabled: false
  metrics:
    # -- Has the relay serve `/metrics` and `/healthz`, and gives it probes.
    enabled: false
    # -- Their port. On the host network, no two replicas then share a Node.
    port: 10458
    podMonitor:
      # -- Adds a PodMonitor for the Prometheus Operator.
      enabled: false
      # -- Its labels, for a Prometheus that selects by them.
      labels: {}
# -- Runs the relay as a DaemonSet instead, whatever `relay.enabled` says.
useDaemonSet: false
daemonSet:
  # -- The same as `useDaemonSet`.
  enabled: false
  k8s:
    # -- The apiserver of every pod on the host network. By default `127.0.0.1`, which Talos puts in its certificate.
    serviceHost: ""
    # -- Its port.
    servicePort: 6443
# -- The relay Deployment's replicas. They need no leader, so all of them work.
replicaCount: 1
updateStrategy:
  # -- How the relay's pods are replaced.
  type: RollingUpdate
  rollingUpdate:
    # -- How many may be down meanwhile.
    maxUnavailable: 1
# -- Accepted from upstream's values and unused: for metrics, see `relay.metrics`.
service: {}

knative:
  # -- Runs the HTTP function as a Knative Service.
  enabled: false
  # -- With `false`, the Service is cluster-local and Knative's sources call it without a token.
  # With `true`, it has a route for the apiserver's webhooks, wants a token and has no sources.
  public: false
  # -- An existing Secret whose key `token` holds the bearer tokens. Required when public.
  tokenSecret: ""
  # -- The most pods at once.
  maxScale: 3
  # -- The PingSource's schedule. Empty for no PingSource.
  pingSchedule: "*/10 * * * *"
  # -- Has the ApiServerSource drop updates, so that heartbeats do not wake the Service.
  # Needs Knative Eventing's flag `new-apiserversource-filters`.
  createdOnly: false
  # -- More fields for its pod, such as `tolerations`. Each needs its `kubernetes.podspec-` flag in Knative Serving.
  podSpec: {}

admission:
  # -- Registers a validating webhook that tells a function of each new Node and certificate request.
  enabled: false
  # -- The function's `https://` URL, without a path of ours.
  url: ""
  # -- Its admission token. A Knative Service of this release is given it too.
  token: ""
  # -- The PEM authority behind that URL, if it is not a public one.
  caBundle: ""

serviceAccount:
  # -- Whether to create the Kubernetes ServiceAccount.
  create: true
  # -- Its name. Required if it is not created.
  name: ""
  # -- Its annotations.
  annotations: {}
# -- An existing Secret whose key `config` is a talosconfig, in place of a `talos.dev` ServiceAccount.
talosconfigSecret: ""
# -- Whether that talosconfig goes through Omni. The same Secret's key `omni-key` then holds the service account's key.
omni: false

# -- Whether the Jobs and the relay use their own machine's apiserver and Talos API.
# With `false` they may run on workers, but need a CNI and DNS, so cannot bootstrap a cluster.
hostNetwork: true
# -- Where the Jobs and the relay run.
# @default -- the control plane
nodeSelector:
  node-role.kubernetes.io/control-plane: ""
# -- Their tolerations, besides those for a Node that is uninitialised, not ready or without a network.
# @default -- the control plane's taint and Cilium's
tolerations:
  - key: node-role.kubernetes.io/control-plane
    operator: Exists
    effect: NoSchedule
  - key: node.cilium.io/agent-not-ready
    operator: Exists
# -- Their affinity.
affinity: {}
# -- Their priority class.
priorityClassName: system-cluster-critical
# -- Their pod security context.
# @default -- user and group 65532
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
# -- Every container's security context.
# @default -- not root, read-only, no capabilities, default seccomp
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault
# -- Every container's resources.
resources:
  requests:
    cpu: 10m
    memory: 32Mi
# -- Every pod's annotations.
podAnnotations: {}
# -- Every pod's labels.
podLabels: {}

# -- Replaces the chart's name in objects' names and labels.
nameOverride: ""
# -- Replaces the start of objects' names.
fullnameOverride: ""
