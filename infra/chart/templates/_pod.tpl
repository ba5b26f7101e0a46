{{/* What every container has, the wake pod's too. */}}
{{- define "reconciler.containerBase" -}}
{{- $repository := required "image.repository is needed in a chart that is not published; install the one that infra/publish makes, or name your image" .Values.image.repository }}
{{- if hasSuffix "talos-cloud-controller-manager" (toString $repository) }}
  {{- fail "image.repository names upstream's image; give the one to which you pushed talos-reconciler" }}
{{- end }}
{{- /* infra/publish adds the digest. It is no value, so that an empty or reused `tag` cannot hide it. */}}
{{- $published := list .Chart.AppVersion (index .Chart.Annotations "talos-reconciler/image-digest") | compact | join "@" }}
{{- /* toJson writes a number in full, where printing it would give an exponent. */}}
{{- $tag := .Values.image.tag | default $published | toJson | trimAll "\"" -}}
name: talos-reconciler
image: {{ print $repository ":" $tag | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- with .Values.securityContext }}
securityContext:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* A container that reconciles. Takes (list $ ARGS), where ARGS are the command and its own flags. */}}
{{- define "reconciler.container" -}}
{{- $ := first . }}
{{- $controllers := include "reconciler.controllers" $ | fromJsonArray }}
{{- $extra := include "reconciler.extraArgs" $ | fromJson }}
{{- include "reconciler.containerBase" $ }}
args:
  {{- toYaml (last .) | nindent 2 }}
  - --controllers={{ join "," $controllers }}
  {{- if has "node-csr-approval" $controllers }}
  - --csr-verify={{ $.Values.csrVerify }}
  {{- end }}
  {{- if has "node-ipam-controller" $controllers }}
  - --claim-namespace={{ $.Values.claimNamespace.name }}
  {{- end }}
  {{- with include "reconciler.deletionReasons" $ }}
  - --node-deletion-reasons={{ . }}
  {{- end }}
  - --cloud-config=/etc/talos-reconciler/ccm-config.yaml
  - --allow-unreachable
  {{- if include "reconciler.scalesFromZero" $ }}
  - --label-skipped
  {{- end }}
  {{- with include "reconciler.statusLease" $ }}
  - --status-lease={{ . }}
  - --cloud-config-map={{ $.Release.Namespace }}/{{ include "reconciler.name" $ }}
  {{- end }}
  {{- if include "reconciler.talosSecret" $ }}
  - --talosconfig=/var/run/secrets/talos.dev/config
  {{- if $.Values.omni }}
  - --omni-key-file=/var/run/secrets/talos.dev/omni-key
  {{- end }}
  {{- end }}
  - --log-format={{ $.Values.logFormat }}
  - --log-level={{ ge (int $.Values.logVerbosityLevel) 4 | ternary "debug" "info" }}
  {{- with $extra.shared }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- range $extra.upstreamFlags }}
  # {{ . }} is left out: only upstream has that flag.
  {{- end }}
{{- with $.Values.awsCredentialsSecret }}
envFrom:
  - secretRef:
      name: {{ quote . }}
      {{- /* Only deletions need it, so a missing Secret must not keep new Nodes tainted. */}}
      optional: true
{{- end }}
{{- with $.Values.resources }}
resources:
  {{- toYaml . | nindent 2 }}
{{- end }}
volumeMounts:
  - {name: config, mountPath: /etc/talos-reconciler, readOnly: true}
  {{- if include "reconciler.talosSecret" $ }}
  - {name: talos, mountPath: /var/run/secrets/talos.dev, readOnly: true}
  {{- end }}
{{- end }}

{{/* What all pod specs share. It ends in the volumes, so that a caller can add to them. */}}
{{- define "reconciler.podBase" -}}
serviceAccountName: {{ include "reconciler.serviceAccount" . | quote }}
enableServiceLinks: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
volumes:
  - name: config
    configMap:
      name: {{ include "reconciler.name" . | quote }}
  {{- with include "reconciler.talosSecret" . }}
  - name: talos
    secret:
      secretName: {{ quote . }}
  {{- end }}
{{- end }}

{{/* A pod's metadata. Takes (list $ COMPONENT ANNOTATIONS). */}}
{{- define "reconciler.podMetadata" -}}
{{- $ := first . }}
{{- $labels := include "reconciler.selectorLabels" $ | fromYaml }}
{{- $_ := set $labels "app.kubernetes.io/component" (index . 1) }}
{{- $annotations := set (last .) "checksum/config" (include "reconciler.config" $ | sha256sum) -}}
labels:
  {{- merge $labels ($.Values.podLabels | default dict) | toYaml | nindent 2 }}
annotations:
  {{- merge $annotations ($.Values.podAnnotations | default dict) | toYaml | nindent 2 }}
{{- end }}

{{/* The fields of a pod spec that say where and as whom it runs. Takes (list $ COMPONENT). */}}
{{- define "reconciler.placement" -}}
{{- $ := first . }}
{{- /* A critical pod evicts another from a full Node, and most scheduled sweeps find nothing to do. */}}
{{- $isCritical := ne (index . 1) "sweep" }}
{{- if $isCritical }}
priorityClassName: {{ $.Values.priorityClassName | default "system-cluster-critical" | quote }}
{{- end }}
{{- if and $.Values.hostNetwork (not (include "reconciler.onlyCallsAFunction" $)) }}
hostNetwork: true
{{- /* Cluster DNS is only for the last of the Talos endpoints. A serviceHost must resolve without it. */}}
dnsPolicy: {{ or $.Values.daemonSet.k8s.serviceHost $.Values.talosconfigSecret | empty | ternary "ClusterFirstWithHostNet" "Default" }}
{{- end }}
{{- range $key := list "nodeSelector" "affinity" }}
{{- with get $.Values $key }}
{{ $key }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node.cilium.io/agent-not-ready, operator: Exists}
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
  - {key: node.kubernetes.io/not-ready, operator: Exists}
  - {key: node.kubernetes.io/network-unavailable, operator: Exists}
  - {key: node.kubernetes.io/memory-pressure, operator: Exists}
  {{- if $isCritical }}
  {{- /* Under these, a kubelet admits only critical pods. */}}
  - {key: node.kubernetes.io/disk-pressure, operator: Exists}
  - {key: node.kubernetes.io/pid-pressure, operator: Exists}
  {{- end }}
  # This matches no taint. It keeps Kubernetes from adding one that would let the pod be scheduled
  # on an unreachable Node.
  - {key: node.kubernetes.io/unreachable, value: never, effect: NoExecute}
  {{- if ne (index . 1) "relay" }}
  # The only control plane may be cordoned, and this pod is gone too soon to hold up a drain.
  - {key: node.kubernetes.io/unschedulable, operator: Exists}
  {{- end }}
  {{- range $.Values.tolerations }}
  {{- /* For the same reason, a toleration of every key covers only NoSchedule. */}}
  - {{ empty .key | ternary (dict "operator" "Exists" "effect" "NoSchedule") . | toJson }}
  {{- end }}
{{- with $.Values.podSecurityContext }}
securityContext:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/*
A pod that starts while every Node is tainted and there is no CNI or DNS.
Takes (list $ COMPONENT RESTART_POLICY ARGS).
*/}}
{{- define "reconciler.pod" -}}
{{- $ := first . -}}
metadata:
  {{- include "reconciler.podMetadata" (list $ (index . 1) dict) | nindent 2 }}
spec:
  restartPolicy: {{ index . 2 }}
  {{- include "reconciler.placement" (list $ (index . 1)) | trim | nindent 2 }}
  containers:
    - {{ include "reconciler.container" (list $ (last .)) | indent 6 | trim }}
      {{- with and (eq (index . 1) "relay") (include "reconciler.metricsPort" $) }}
      ports:
        - {name: metrics, containerPort: {{ . }}}
      readinessProbe:
        httpGet: {path: /healthz, port: metrics}
      livenessProbe:
        httpGet: {path: /healthz, port: metrics}
        timeoutSeconds: 5
      {{- end }}
      {{- if $.Values.hostNetwork }}
      env:
        - name: KUBERNETES_SERVICE_HOST
          value: {{ $.Values.daemonSet.k8s.serviceHost | default "127.0.0.1" | quote }}
        - name: KUBERNETES_SERVICE_PORT
          value: {{ $.Values.daemonSet.k8s.servicePort | quote }}
        {{- with int $.Values.kubePrism.port }}
        # If that API server is down, KubePrism leads to another.
        - name: TALOS_RECONCILER_KUBEPRISM_PORT
          value: {{ quote . }}
        {{- end }}
        {{- if not $.Values.omni }}
        - name: POD_IP
          valueFrom:
            fieldRef:
              fieldPath: status.podIP
        {{- if $.Values.talosconfigSecret }}
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        {{- end }}
        # The pod's address comes from its Node, and so is stale if the machine's has changed.
        # Before 1.13.4, the Talos API's certificate does not name 127.0.0.1.
        - name: TALOS_ENDPOINTS
          value: "$(POD_IP),127.0.0.1#{{ empty $.Values.talosconfigSecret | ternary "talos.default" "$(NODE_NAME)" }}
          {{- if not (or $.Values.daemonSet.k8s.serviceHost $.Values.talosconfigSecret) }},talos.default{{ end }}"
        {{- end }}
      {{- end }}
  {{- include "reconciler.podBase" $ | nindent 2 }}
{{- end }}

{{/* The pod of a sweep. Takes (list $ COMPONENT RESTART_POLICY). */}}
{{- define "reconciler.sweepPod" -}}
{{- $timeout := printf "--timeout=%ds" (int (first .).Values.sweep.timeoutSeconds) }}
{{- $extra := (include "reconciler.extraArgs" (first .) | fromJson).sweep }}
{{- /* A table among JSON logs would be lines that no collector can parse. */}}
{{- $quiet := eq (first .).Values.logFormat "json" | ternary (list "--quiet") list }}
{{- include "reconciler.pod" (append . (concat (list "reconcile" "--all" "--allow-failures" $timeout) $quiet $extra)) }}
  # A sweep may be cut at any point. With a grace period, a pod on a dead machine never ends, and
  # neither does its Job, which holds up every later sweep.
  terminationGracePeriodSeconds: 0
{{- end }}

{{/*
The field of a pod spec that puts a component's pods on different Nodes. We must tolerate `not-ready`,
so the scheduler does not avoid a Node that cannot start them. Takes (list $ COMPONENT).
*/}}
{{- define "reconciler.spread" -}}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: DoNotSchedule
    {{- if semverCompare ">=1.26.0-0" (include "reconciler.kubeVersion" (first .)) }}
    nodeTaintsPolicy: Honor
    {{- end }}
    labelSelector:
      matchLabels:
        {{- include "reconciler.selectorLabels" (first .) | nindent 8 }}
        app.kubernetes.io/component: {{ last . }}
{{- end }}
