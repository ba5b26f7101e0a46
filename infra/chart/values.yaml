image:
  # -- The image's repository. A published chart has its own as the default.
  repository: ""
  # -- The image's tag. The default is the chart's `appVersion`, with the image's digest in a published chart.
  tag: ""
  # -- The image's pull policy. With `Always`, every sweep contacts the registry.
  pullPolicy: IfNotPresent
# -- Secrets for pulling the image, each written as `{name: NAME}`.
imagePullSecrets: []

# -- The controllers to run: any of `cloud-node`, `node-csr-approval`, `node-ipam-controller` and
# `cloud-node-lifecycle`. `*` means only `cloud-node`. The chart grants only the RBAC permissions
# that these controllers need.
enabledControllers:
  - cloud-node
  - node-csr-approval
# -- How `node-csr-approval` verifies the names and addresses in a certificate request. `talos` asks
# the machine. `node` trusts the Node object, which the kubelet can edit.
csrVerify: talos
# -- The reasons for which `cloud-node-lifecycle` may delete a Node: any of `preempted`, `superseded`, `terminated`
# and `disposable`. With an empty list, it only reports the Nodes that look gone.
nodeDeletionReasons:
  - preempted
  - disposable
# -- An existing Secret with `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, for the reason `terminated`.
# Without it, the pods use their web identity or the instance's role.
awsCredentialsSecret: ""
claimNamespace:
  # -- The namespace in which `node-ipam-controller` reserves pod CIDRs, with one Lease for each.
  name: talos-reconciler
  # -- Whether to create the namespace. It is kept when the release is uninstalled.
  create: true
# -- Extra flags for every container that reconciles. Flags that only the Talos cloud controller
# manager has are dropped, and the install notes list them.
extraArgs: []
# -- The log verbosity. 4 or higher turns on debug logs.
logVerbosityLevel: 2
# -- The log format: `text` or `json`.
logFormat: text

# -- Rules that set labels, annotations and taints on the Nodes that they match. The format is the
# same as in the Talos cloud controller manager's chart. Quote numbers and booleans, such as
# `"1.10"` and `"true"`. The chart refuses them otherwise, because Helm may have changed them.
transformations: []
config:
  global:
    # -- The value of the `clustername` label.
    clusterName: ""
    # -- Whether to prefer a Node's IPv6 addresses to its IPv4 addresses.
    preferIPv6: false
  reconciler:
    # -- How to check that the machine at a Node's address really is that Node. `name` compares the
    # Talos nodename. `name-or-uuid` also accepts a matching system UUID. `none` skips the check.
    identity: name
    # -- On a cloud that always supplies a providerID, whether a Node waits until Talos reports one.
    waitForMetadata: true
    # -- A label selector for the Nodes to manage. If it is empty, all Nodes are managed.
    nodeSelector: ""
    # -- The fields to correct on Nodes that are already initialised: `taints`, `topology` or both.
    # By default, differences in these fields are only reported.
    enforce: []
    externalIP:
      # -- CIDRs whose addresses count as public, and so can become a Node's ExternalIP.
      includeCIDRs: []
      # -- CIDRs whose addresses never become an ExternalIP.
      excludeCIDRs: []
      # -- Network interfaces whose addresses never become an ExternalIP.
      excludeLinks: []
# -- A complete config file, to use instead of `config` and `transformations`. It is passed on
# unchanged. Set it with `--set-file configFile=ccm-config.yaml`.
configFile: ""
configCheck:
  # -- Whether to run a Helm hook that fails an upgrade if the new image refuses the config.
  enabled: true

statusLease:
  # -- Whether each successful sweep renews a Lease in `kube-system`. Alerts use the Lease to see
  # that sweeps run, and the CLI uses it to find the installed config.
  enabled: true
prometheusRule:
  # -- Whether to create a PrometheusRule with alerts. It needs the Prometheus Operator and
  # kube-state-metrics.
  enabled: false
  # -- Labels for the PrometheusRule, if your Prometheus selects rules by label.
  labels: {}
  # -- Alert when no sweep has succeeded for this many minutes. Keep it above the sweep's interval.
  sweepOverdueMinutes: 30
  # -- Alert when a Node has had the `uninitialized` taint for this many minutes.
  nodeUninitializedMinutes: 10
  # -- Alert when a kubelet's certificate request has been pending for this many minutes.
  certificatePendingMinutes: 30
  # -- Alert when every sweep for this many minutes has failed on a Node or a request.
  nodeFailingMinutes: 30
  # -- Alert when a Node's taints have differed from the rules' for this many minutes.
  taintDriftMinutes: 30

wake:
  # -- Whether a new Node scales the reconciler up from zero. Where Kubernetes has
  # MutatingAdmissionPolicy, so does every boot. It scales back to zero when it is idle. This has no
  # effect without `cloud-node`, with a relay or Knative's sources, or before Kubernetes 1.30.
  enabled: true
  # -- How many reconciler pods to start. They run on different control plane Nodes, so that one
  # unhealthy control plane does not hold up new Nodes.
  replicas: 2
  # -- How many seconds the reconciler pods keep running after their last work.
  idleSeconds: 30
  # -- A label selector for the Nodes that may wake the reconciler, also through Knative. They must
  # also match `config.reconciler.nodeSelector`.
  nodeSelector: ""
  # -- The names of Nodes that must never get a wake pod. Nodes that the reconciler skips need not
  # be listed.
  excludeNodes: []
kubePrism:
  # -- The port on which KubePrism listens on every machine. Set it to 0 if KubePrism is off.
  port: 7445

bootstrap:
  # -- Whether to run one sweep, as a Job, at each install and upgrade.
  enabled: true
sweep:
  # -- Whether to run the sweep as a CronJob. A sweep reconciles every Node and every pending
  # certificate request, and so catches what other triggers missed.
  enabled: true
  # -- The CronJob's schedule.
  # @default -- every 5 minutes with the wake trigger, a relay or Knative's sources, else every minute
  schedule: ""
  # -- The time limit for one sweep. It also applies to the bootstrap Job.
  timeoutSeconds: 120

relay:
  # -- Whether to run the relay as a Deployment. The relay is a pod that runs all the time, watches
  # the cluster and reconciles changes at once.
  enabled: false
  metrics:
    # -- Whether the relay serves `/metrics` and `/healthz`. This also adds liveness and readiness
    # probes.
    enabled: false
    # -- The port for metrics and probes. On the host network, two replicas that use it cannot share
    # a Node.
    port: 10458
    podMonitor:
      # -- Whether to create a PodMonitor for the Prometheus Operator.
      enabled: false
      # -- Labels for the PodMonitor, if your Prometheus selects monitors by label.
      labels: {}
# -- Whether to run the relay as a DaemonSet. If this is true, `relay.enabled` is ignored.
useDaemonSet: false
daemonSet:
  # -- The same as `useDaemonSet`.
  enabled: false
  k8s:
    # -- The API server host that pods on the host network connect to. The default is `127.0.0.1`,
    # which Talos includes in the API server's certificate.
    serviceHost: ""
    # -- The API server port that pods on the host network connect to.
    servicePort: 6443
# -- The number of replicas of the relay Deployment. There is no leader election, so all are active.
replicaCount: 1
updateStrategy:
  # -- The update strategy for the relay's pods.
  type: RollingUpdate
  rollingUpdate:
    # -- How many relay pods may be unavailable during an update.
    maxUnavailable: 1
# -- Unused. It is accepted so that values for the Talos cloud controller manager's chart still
# install. For metrics, see `relay.metrics`.
service: {}

knative:
  # -- Whether to run the reconciler as a Knative Service.
  enabled: false
  # -- Whether the Service has a public route. If false, it is cluster-local, and Knative's event
  # sources call it without a token. If true, the API server's webhooks can reach it, callers need a
  # token, no event sources are created, and the Service's name ends in `-public`.
  public: false
  # -- The name of an existing Secret whose key `token` holds the bearer tokens, each of at least
  # 16 characters. Required if `knative.public` is true.
  tokenSecret: ""
  # -- The maximum number of pods for the Service.
  maxScale: 3
  # -- The schedule of the PingSource, which starts a sweep. `auto` means every 10 minutes if
  # `sweep.enabled` is false, and otherwise no PingSource. An empty string means no PingSource.
  pingSchedule: auto
  # -- Whether the ApiServerSource drops update events. It is required if Nodes are watched without
  # `cloud-node`, because their heartbeats would wake the Service. It needs Knative Eventing's
  # feature flag `new-apiserversource-filters`.
  createdOnly: false
  # -- Extra fields for the Service's pod spec, such as `tolerations`. Each field needs its
  # `kubernetes.podspec-` feature flag in Knative Serving.
  podSpec: {}

admission:
  # -- Whether to register a validating webhook that notifies a reconciler on Lambda or Knative of
  # each new Node and certificate request.
  enabled: false
  # -- The base `https://` URL of that reconciler. The chart appends `/admission/TOKEN`.
  url: ""
  # -- The admission token that the reconciler expects. If this release has a Knative Service, the
  # chart gives it the same token.
  token: ""
  # -- The CA certificate for `admission.url`, in PEM. It is needed only for a private CA.
  caBundle: ""

serviceAccount:
  # -- Whether to create the Kubernetes ServiceAccount.
  create: true
  # -- The ServiceAccount's name. Required if `serviceAccount.create` is false.
  name: ""
  # -- Annotations for the ServiceAccount.
  annotations: {}
# -- The name of an existing Secret whose key `config` holds a talosconfig. If it is empty, the
# chart gets credentials from Talos through a `talos.dev` ServiceAccount.
talosconfigSecret: ""
# -- Whether the talosconfig in `talosconfigSecret` connects through Omni. If so, put the Omni
# service account key in the same Secret, under the key `omni-key`.
omni: false

# -- Whether the pods that reconcile run on the host network, and use the API server and the Talos
# API of their own machine. If false, they can run on workers. They then need a CNI and DNS, so they
# cannot bootstrap a cluster.
hostNetwork: true
# -- The node selector for the pods that reconcile.
# @default -- the control plane
nodeSelector:
  node-role.kubernetes.io/control-plane: ""
# -- More tolerations for the pods that reconcile. The chart always tolerates the control plane's
# taint, Cilium's, and those of a Node that is uninitialised or not ready. A toleration without a key
# covers only `NoSchedule`, so that no pod goes to an unreachable Node.
tolerations: []
# -- The affinity of the pods that reconcile.
affinity: {}
# -- The priority class of every pod but the scheduled sweep's, which must not evict another pod.
priorityClassName: system-cluster-critical
# -- The pod security context.
# @default -- user and group 65532
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
# -- The security context of every container.
# @default -- not root, read-only, no capabilities, default seccomp
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault
# -- The resource requests and limits of every container.
resources:
  requests:
    cpu: 10m
    memory: 32Mi
# -- Extra annotations for every pod.
podAnnotations: {}
# -- Extra labels for every pod.
podLabels: {}

# -- Overrides the chart's name in the names and labels of objects.
nameOverride: ""
# -- Overrides the prefix of every object's name.
fullnameOverride: ""

# -- Do not set this. It names the version whose defaults are in use, so that the chart can refuse
# `helm upgrade --reuse-values` across versions.
defaultsVersion: 0.2.0
