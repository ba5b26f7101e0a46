{{- $controllers := include "reconciler.controllers" . | fromJsonArray }}
{{- $watches := or (include "reconciler.relayKind" .) (include "reconciler.wakes" .) }}
{{- $claims := .Values.claimNamespace.name }}

{{- /* The rules by role, and in each role one rule for each resource. */}}
{{- $roles := dict }}
{{- range (include "reconciler.generated" . | fromJson).controllers }}
  {{- if has .name $controllers }}
    {{- range concat .rules (empty $watches | ternary list .watchRules) }}
      {{- $role := get $roles .role | default dict }}
      {{- $key := print .group "/" .resource "/" .name }}
      {{- $_ := set . "verbs" (concat .verbs (dig $key "verbs" list $role)) }}
      {{- $_ := set $roles .role (set $role $key .) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- range $suffix, $role := $roles }}
  {{- $rules := list }}
  {{- range $role }}
    {{- $rules = append $rules . }}
  {{- end }}
  {{- $name := list (include "reconciler.roleName" $) $suffix | compact | join ":" }}
  {{- $namespace := (first $rules).namespace | replace "claimNamespace.name" $claims }}
  {{- include "reconciler.grant" (dict "root" $ "name" $name "namespace" $namespace "account" (include "reconciler.serviceAccount" $) "rules" $rules) }}
{{- end }}

{{- $isShared := or (has $claims (list .Release.Namespace "default")) (hasPrefix "kube-" $claims) }}
{{- if and $roles.claims .Values.claimNamespace.create (not $isShared) }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $claims }}
  labels:
    {{- include "reconciler.labels" . | nindent 4 }}
  annotations:
    # The claims belong to their Nodes, and outlive the release.
    helm.sh/resource-policy: keep
{{- end }}
