# Made from infra/chart by infra/generate. Put your own image in place of the example's.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "talos-reconciler"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: "talos-reconciler"
    app.kubernetes.io/instance: "talos-reconciler"
    app.kubernetes.io/version: "0.2.0"
---
# Talos answers with a Secret of the same name, and renews it.
apiVersion: talos.dev/v1alpha1
kind: ServiceAccount
metadata:
  name: "talos-reconciler-talos"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: "talos-reconciler"
    app.kubernetes.io/instance: "talos-reconciler"
    app.kubernetes.io/version: "0.2.0"
spec:
  roles: ["os:reader"]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "talos-reconciler"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: "talos-reconciler"
    app.kubernetes.io/instance: "talos-reconciler"
    app.kubernetes.io/version: "0.2.0"
data:
  ccm-config.yaml: |
    global:
      preferIPv6: false
    reconciler:
      enforce: []
      externalIP:
        excludeCIDRs: []
        excludeLinks: []
        includeCIDRs: []
      identity: name
      nodeSelector: ""
      waitForMetadata: true
    transformations: []
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: talos-reconciler
    app.kubernetes.io/name: talos-reconciler
    app.kubernetes.io/version: 0.2.0
  name: talos-reconciler:kube-system
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch, watch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: ["certificates.k8s.io"]
    resources: [certificatesigningrequests]
    verbs: [get, list, watch]
  - apiGroups: ["certificates.k8s.io"]
    resources: [certificatesigningrequests/approval]
    verbs: [patch]
  - apiGroups: ["certificates.k8s.io"]
    resources: [signers]
    resourceNames: ["kubernetes.io/kubelet-serving"]
    verbs: [approve]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: talos-reconciler
    app.kubernetes.io/name: talos-reconciler
    app.kubernetes.io/version: 0.2.0
  name: talos-reconciler:kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "talos-reconciler:kube-system"
subjects:
  - kind: ServiceAccount
    name: "talos-reconciler"
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: talos-reconciler
    app.kubernetes.io/name: talos-reconciler
    app.kubernetes.io/version: 0.2.0
  name: talos-reconciler:kube-system:events
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create, get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: talos-reconciler
    app.kubernetes.io/name: talos-reconciler
    app.kubernetes.io/version: 0.2.0
  name: talos-reconciler:kube-system:status
  namespace: kube-system
rules:
  - apiGroups: ["coordination.k8s.io"]
    resources: [leases]
    resourceNames: ["talos-reconciler"]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: talos-reconciler
    app.kubernetes.io/name: talos-reconciler
    app.kubernetes.io/version: 0.2.0
  name: talos-reconciler:kube-system:events
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "talos-reconciler:kube-system:events"
subjects:
  - kind: ServiceAccount
    name: "talos-reconciler"
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: talos-reconciler
    app.kubernetes.io/name: talos-reconciler
    app.kubernetes.io/version: 0.2.0
  name: talos-reconciler:kube-system:status
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "talos-reconciler:kube-system:status"
subjects:
  - kind: ServiceAccount
    name: "talos-reconciler"
    namespace: "kube-system"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "talos-reconciler-relay"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: "talos-reconciler"
    app.kubernetes.io/instance: "talos-reconciler"
    app.kubernetes.io/version: "0.2.0"
spec:
  replicas: 1
  strategy:
    rollingUpdate:
      maxUnavailable: 1
    type: RollingUpdate
  selector:
    matchLabels:
      app.kubernetes.io/name: "talos-reconciler"
      app.kubernetes.io/instance: "talos-reconciler"
      app.kubernetes.io/component: relay
  template:
    metadata:
      labels:
        app.kubernetes.io/component: relay
        app.kubernetes.io/instance: talos-reconciler
        app.kubernetes.io/name: talos-reconciler
      annotations:
        checksum/config: 1cb64852de91e08e9f3bff6d6859cb4ddb5f53f63badb9e99666ad85b96fcb72
    spec:
      restartPolicy: Always
      priorityClassName: "system-cluster-critical"
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      nodeSelector:
        node-role.kubernetes.io/control-plane: ""
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: node.cilium.io/agent-not-ready, operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        - {key: node.kubernetes.io/memory-pressure, operator: Exists}
        - {key: node.kubernetes.io/disk-pressure, operator: Exists}
        - {key: node.kubernetes.io/pid-pressure, operator: Exists}
        # This matches no taint. It keeps Kubernetes from adding one that would let the pod be scheduled
        # on an unreachable Node.
        - {key: node.kubernetes.io/unreachable, value: never, effect: NoExecute}
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
      containers:
        - name: talos-reconciler
          image: "registry.example.com/talos-reconciler:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
          args:
            - relay
            - --controllers=cloud-node,node-csr-approval
            - --csr-verify=talos
            - --cloud-config=/etc/talos-reconciler/ccm-config.yaml
            - --allow-unreachable
            - --status-lease=talos-reconciler
            - --cloud-config-map=kube-system/talos-reconciler
            - --talosconfig=/var/run/secrets/talos.dev/config
            - --log-format=text
            - --log-level=info
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          volumeMounts:
            - {name: config, mountPath: /etc/talos-reconciler, readOnly: true}
            - {name: talos, mountPath: /var/run/secrets/talos.dev, readOnly: true}
          env:
            - name: KUBERNETES_SERVICE_HOST
              value: "127.0.0.1"
            - name: KUBERNETES_SERVICE_PORT
              value: "6443"
            # If that API server is down, KubePrism leads to another.
            - name: TALOS_RECONCILER_KUBEPRISM_PORT
              value: "7445"
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            # The pod's address comes from its Node, and so is stale if the machine's has changed.
            # Before 1.13.4, the Talos API's certificate does not name 127.0.0.1.
            - name: TALOS_ENDPOINTS
              value: "$(POD_IP),127.0.0.1#talos.default,talos.default"
      serviceAccountName: "talos-reconciler"
      enableServiceLinks: false
      volumes:
        - name: config
          configMap:
            name: "talos-reconciler"
        - name: talos
          secret:
            secretName: "talos-reconciler-talos"
---
apiVersion: batch/v1
kind: Job
metadata:
  name: "talos-reconciler-bootstrap-3f071fc7"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: "talos-reconciler"
    app.kubernetes.io/instance: "talos-reconciler"
    app.kubernetes.io/version: "0.2.0"
  # The Job deletes itself, and Argo CD and Flux must not take that for drift.
  annotations:
    argocd.argoproj.io/hook: Sync
    helm.toolkit.fluxcd.io/driftDetection: disabled
spec:
  backoffLimit: 6
  # Helm 4's --wait fails if the Job is gone before all else is ready.
  ttlSecondsAfterFinished: 600
  # Its Node may never start it. A first Node that comes later than this is left to the triggers.
  activeDeadlineSeconds: 660
  template:
    metadata:
      labels:
        app.kubernetes.io/component: bootstrap
        app.kubernetes.io/instance: talos-reconciler
        app.kubernetes.io/name: talos-reconciler
      annotations:
        checksum/config: 1cb64852de91e08e9f3bff6d6859cb4ddb5f53f63badb9e99666ad85b96fcb72
    spec:
      restartPolicy: OnFailure
      priorityClassName: "system-cluster-critical"
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      nodeSelector:
        node-role.kubernetes.io/control-plane: ""
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: node.cilium.io/agent-not-ready, operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        - {key: node.kubernetes.io/memory-pressure, operator: Exists}
        - {key: node.kubernetes.io/disk-pressure, operator: Exists}
        - {key: node.kubernetes.io/pid-pressure, operator: Exists}
        # This matches no taint. It keeps Kubernetes from adding one that would let the pod be scheduled
        # on an unreachable Node.
        - {key: node.kubernetes.io/unreachable, value: never, effect: NoExecute}
        # The only control plane may be cordoned, and this pod is gone too soon to hold up a drain.
        - {key: node.kubernetes.io/unschedulable, operator: Exists}
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
      containers:
        - name: talos-reconciler
          image: "registry.example.com/talos-reconciler:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
          args:
            - reconcile
            - --all
            - --allow-failures
            - --timeout=120s
            - --controllers=cloud-node,node-csr-approval
            - --csr-verify=talos
            - --cloud-config=/etc/talos-reconciler/ccm-config.yaml
            - --allow-unreachable
            - --status-lease=talos-reconciler
            - --cloud-config-map=kube-system/talos-reconciler
            - --talosconfig=/var/run/secrets/talos.dev/config
            - --log-format=text
            - --log-level=info
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          volumeMounts:
            - {name: config, mountPath: /etc/talos-reconciler, readOnly: true}
            - {name: talos, mountPath: /var/run/secrets/talos.dev, readOnly: true}
          env:
            - name: KUBERNETES_SERVICE_HOST
              value: "127.0.0.1"
            - name: KUBERNETES_SERVICE_PORT
              value: "6443"
            # If that API server is down, KubePrism leads to another.
            - name: TALOS_RECONCILER_KUBEPRISM_PORT
              value: "7445"
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            # The pod's address comes from its Node, and so is stale if the machine's has changed.
            # Before 1.13.4, the Talos API's certificate does not name 127.0.0.1.
            - name: TALOS_ENDPOINTS
              value: "$(POD_IP),127.0.0.1#talos.default,talos.default"
      serviceAccountName: "talos-reconciler"
      enableServiceLinks: false
      volumes:
        - name: config
          configMap:
            name: "talos-reconciler"
        - name: talos
          secret:
            secretName: "talos-reconciler-talos"
      # A sweep may be cut at any point. With a grace period, a pod on a dead machine never ends, and
      # neither does its Job, which holds up every later sweep.
      terminationGracePeriodSeconds: 0
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: "talos-reconciler-sweep"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: "talos-reconciler"
    app.kubernetes.io/instance: "talos-reconciler"
    app.kubernetes.io/version: "0.2.0"
spec:
  schedule: "*/5 * * * *"
  # A pod that cannot start must not block the next. While it waits, the next goes to another Node.
  # Sweeps that have been given more than the usual time would pile up instead.
  concurrencyPolicy: Allow
  startingDeadlineSeconds: 60
  successfulJobsHistoryLimit: 0
  failedJobsHistoryLimit: 1
  jobTemplate:
    spec:
      # The next sweep is the retry.
      backoffLimit: 0
      # Later successes do not remove a failed Job, and KubeJobFailed fires after 15 minutes.
      ttlSecondsAfterFinished: 600
      # Only a pod that cannot start lasts this long: past the next two sweeps, by default.
      activeDeadlineSeconds: 660
      template:
        metadata:
          labels:
            app.kubernetes.io/component: sweep
            app.kubernetes.io/instance: talos-reconciler
            app.kubernetes.io/name: talos-reconciler
          annotations:
            checksum/config: 1cb64852de91e08e9f3bff6d6859cb4ddb5f53f63badb9e99666ad85b96fcb72
        spec:
          restartPolicy: Never
          hostNetwork: true
          dnsPolicy: ClusterFirstWithHostNet
          nodeSelector:
            node-role.kubernetes.io/control-plane: ""
          tolerations:
            - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
            - {key: node.cilium.io/agent-not-ready, operator: Exists}
            - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
            - {key: node.kubernetes.io/not-ready, operator: Exists}
            - {key: node.kubernetes.io/network-unavailable, operator: Exists}
            - {key: node.kubernetes.io/memory-pressure, operator: Exists}
            # This matches no taint. It keeps Kubernetes from adding one that would let the pod be scheduled
            # on an unreachable Node.
            - {key: node.kubernetes.io/unreachable, value: never, effect: NoExecute}
            # The only control plane may be cordoned, and this pod is gone too soon to hold up a drain.
            - {key: node.kubernetes.io/unschedulable, operator: Exists}
          securityContext:
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
          containers:
            - name: talos-reconciler
              image: "registry.example.com/talos-reconciler:0.2.0"
              imagePullPolicy: IfNotPresent
              terminationMessagePolicy: FallbackToLogsOnError
              securityContext:
                allowPrivilegeEscalation: false
                capabilities:
                  drop:
                  - ALL
                readOnlyRootFilesystem: true
                runAsNonRoot: true
                seccompProfile:
                  type: RuntimeDefault
              args:
                - reconcile
                - --all
                - --allow-failures
                - --timeout=120s
                - --controllers=cloud-node,node-csr-approval
                - --csr-verify=talos
                - --cloud-config=/etc/talos-reconciler/ccm-config.yaml
                - --allow-unreachable
                - --status-lease=talos-reconciler
                - --cloud-config-map=kube-system/talos-reconciler
                - --talosconfig=/var/run/secrets/talos.dev/config
                - --log-format=text
                - --log-level=info
              resources:
                requests:
                  cpu: 10m
                  memory: 32Mi
              volumeMounts:
                - {name: config, mountPath: /etc/talos-reconciler, readOnly: true}
                - {name: talos, mountPath: /var/run/secrets/talos.dev, readOnly: true}
              env:
                - name: KUBERNETES_SERVICE_HOST
                  value: "127.0.0.1"
                - name: KUBERNETES_SERVICE_PORT
                  value: "6443"
                # If that API server is down, KubePrism leads to another.
                - name: TALOS_RECONCILER_KUBEPRISM_PORT
                  value: "7445"
                - name: POD_IP
                  valueFrom:
                    fieldRef:
                      fieldPath: status.podIP
                # The pod's address comes from its Node, and so is stale if the machine's has changed.
                # Before 1.13.4, the Talos API's certificate does not name 127.0.0.1.
                - name: TALOS_ENDPOINTS
                  value: "$(POD_IP),127.0.0.1#talos.default,talos.default"
          serviceAccountName: "talos-reconciler"
          enableServiceLinks: false
          volumes:
            - name: config
              configMap:
                name: "talos-reconciler"
            - name: talos
              secret:
                secretName: "talos-reconciler-talos"
          # A sweep may be cut at any point. With a grace period, a pod on a dead machine never ends, and
          # neither does its Job, which holds up every later sweep.
          terminationGracePeriodSeconds: 0
          topologySpreadConstraints:
            - topologyKey: kubernetes.io/hostname
              maxSkew: 1
              whenUnsatisfiable: DoNotSchedule
              nodeTaintsPolicy: Honor
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: "talos-reconciler"
                  app.kubernetes.io/instance: "talos-reconciler"
                  app.kubernetes.io/component: sweep
---
# Each sweep that worked renews it. It is in the chart so that it goes with the release.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: "talos-reconciler"
  namespace: kube-system
  labels:
    app.kubernetes.io/name: "talos-reconciler"
    app.kubernetes.io/instance: "talos-reconciler"
    app.kubernetes.io/version: "0.2.0"
    talos-reconciler/status: ""
  annotations:
    talos-reconciler/config-map: "kube-system/talos-reconciler"
    helm.toolkit.fluxcd.io/driftDetection: disabled
