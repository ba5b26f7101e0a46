{{- if include "reconciler.wakes" . }}
{{- $wake := .Values.wake }}
{{- $name := print (include "reconciler.name" .) "-wake" }}
{{- if eq $name (include "reconciler.serviceAccount" .) }}
  {{- fail (printf "serviceAccount.name must not be %s: the wake pods on workers run as that" $name) }}
{{- end }}
{{- $deployment := print (include "reconciler.name" .) "-on-demand" }}
{{- $replicas := int $wake.replicas }}
{{- $prism := int .Values.kubePrism.port }}
{{- $mark := dict "key" "talos-reconciler/wake" "operator" "In" "values" (list "requested") }}
{{- $marked := prepend (include "reconciler.wakingNodes" . | fromJsonArray) $mark }}
# Its pods run on workers, so they get no Talos credential, no config and no right on Nodes.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "reconciler.metadata" (list . "-wake") | nindent 2 }}
    app.kubernetes.io/component: wake
spec:
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 100%
  revisionHistoryLimit: 1
  selector:
    matchLabels:
      {{- include "reconciler.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: wake
  template:
    metadata:
      {{- include "reconciler.podMetadata" (list . "wake" dict) | nindent 6 }}
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range list (include "reconciler.waitingNodes" . | fromJsonArray) $marked }}
              - matchExpressions:
                  {{- toYaml . | nindent 18 }}
                {{- with $wake.excludeNodes }}
                matchFields:
                  {{- range . }}
                  - {key: metadata.name, operator: NotIn, values: [{{ quote . }}]}
                  {{- end }}
                {{- end }}
              {{- end }}
      tolerations:
        - operator: Exists
      priorityClassName: {{ .Values.priorityClassName | default "system-cluster-critical" | quote }}
      serviceAccountName: {{ quote $name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 0
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: Default
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - {{ include "reconciler.containerBase" . | indent 10 | trim }}
          args:
            - wake
            - {{ quote $deployment }}
            - --replicas={{ $replicas }}
            - --log-format={{ .Values.logFormat }}
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- $host := .Values.daemonSet.k8s.serviceHost }}
          {{- if and .Values.hostNetwork (or $host $prism) }}
          # The address of the `kubernetes` Service is the fallback.
          env:
            - name: KUBERNETES_SERVICE_HOST
              value: {{ $host | default "127.0.0.1" | quote }}
            - name: KUBERNETES_SERVICE_PORT
              value: {{ empty $host | ternary $prism .Values.daemonSet.k8s.servicePort | quote }}
            {{- if and $host $prism }}
            - name: TALOS_RECONCILER_KUBEPRISM_PORT
              value: {{ quote $prism }}
            {{- end }}
          {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "reconciler.metadata" (list . "-wake") | nindent 2 }}
{{- $scale := list (dict "group" "apps" "resource" "deployments/scale" "name" $deployment "verbs" (list "patch")) }}
{{- include "reconciler.grant" (dict "root" . "name" $name "namespace" .Release.Namespace "account" $name "rules" $scale) }}
{{- $policy := printf "%s.%s" $name .Release.Namespace }}
---
# RBAC cannot limit the number. Without this, a worker could stop the reconciler, or start thousands.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $policy }}
  labels:
    {{- include "reconciler.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apps]
        apiVersions: ["*"]
        resources: [deployments/scale]
        resourceNames: [{{ quote $deployment }}]
        operations: [UPDATE]
  matchConditions:
    - name: wake-pod
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  validations:
    - expression: has(object.spec.replicas) && object.spec.replicas == {{ $replicas }}
      message: a wake pod may only scale to {{ $replicas }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $policy }}
  labels:
    {{- include "reconciler.labels" . | nindent 4 }}
spec:
  policyName: {{ quote $policy }}
  validationActions: [Deny]
{{- end }}
