{{/*
A role and its binding. Takes a dict of `root`, `name`, `account` and `rules`, and `namespace` unless
it is for the whole cluster.
*/}}
{{- define "reconciler.grant" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" .name "labels" (include "reconciler.labels" .root | fromYaml) }}
{{- with .namespace }}
  {{- $_ := set $metadata "namespace" . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range .rules }}
  - apiGroups: [{{ quote .group }}]
    resources: [{{ .resource }}]
    {{- with .name }}
    resourceNames: [{{ quote . }}]
    {{- end }}
    verbs: [{{ .verbs | uniq | sortAlpha | join ", " }}]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote .name }}
subjects:
  - kind: ServiceAccount
    name: {{ quote .account }}
    namespace: {{ quote .root.Release.Namespace }}
{{- end }}
