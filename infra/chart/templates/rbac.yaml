{{- /* A test holds this to shared/model/src/rights.rs, for every choice of controllers. */}}
{{- $controllers := include "reconciler.controllers" . | fromJsonArray }}
{{- $watch := empty (print (include "reconciler.relayKind" .) (include "reconciler.wakes" .)) | ternary list (list "watch") }}
{{- $name := include "reconciler.roleName" . }}
{{- $to := dict "root" . "account" (include "reconciler.serviceAccount" .) }}

{{- $nodes := list "get" }}
{{- $rules := list }}
{{- if without $controllers "node-csr-approval" }}
  {{- $nodes = concat $nodes (list "list") $watch }}
{{- end }}
{{- if has "cloud-node" $controllers }}
  {{- $nodes = append $nodes "patch" }}
  {{- $rules = append $rules (dict "group" "" "resource" "nodes/status" "verbs" (list "patch")) }}
{{- end }}
{{- if has "node-ipam-controller" $controllers }}
  {{- $nodes = concat $nodes (list "patch" "watch") }}
{{- end }}
{{- if has "cloud-node-lifecycle" $controllers }}
  {{- $nodes = append $nodes "delete" }}
{{- end }}
{{- if has "node-csr-approval" $controllers }}
  {{- $group := "certificates.k8s.io" }}
  {{- $rules = concat $rules (list
    (dict "group" $group "resource" "certificatesigningrequests" "verbs" (concat (list "get" "list") $watch))
    (dict "group" $group "resource" "certificatesigningrequests/approval" "verbs" (list "patch"))
    (dict "group" $group "resource" "signers" "name" "kubernetes.io/kubelet-serving" "verbs" (list "approve"))
  ) }}
{{- end }}
{{- $rules = prepend $rules (dict "group" "" "resource" "nodes" "verbs" $nodes) }}
{{- include "reconciler.grant" (merge (dict "name" $name "rules" $rules) $to) }}

{{- /* Events about objects that have no namespace go to `default`. */}}
{{- $events := list (dict "group" "" "resource" "events" "verbs" (list "create" "get" "patch")) }}
{{- include "reconciler.grant" (merge (dict "name" (print $name ":events") "namespace" "default" "rules" $events) $to) }}

{{- if has "cloud-node-lifecycle" $controllers }}
{{- $leases := list (dict "group" "coordination.k8s.io" "resource" "leases" "verbs" (list "get")) }}
{{- include "reconciler.grant" (merge (dict "name" (print $name ":node-leases") "namespace" "kube-node-lease" "rules" $leases) $to) }}
{{- end }}

{{- if has "node-ipam-controller" $controllers }}
{{- $claims := .Values.claimNamespace.name }}
{{- $leases := list (dict "group" "coordination.k8s.io" "resource" "leases" "verbs" (list "create" "delete" "list")) }}
{{- include "reconciler.grant" (merge (dict "name" (print $name ":claims") "namespace" $claims "rules" $leases) $to) }}
{{- if and .Values.claimNamespace.create (not (has $claims (list .Release.Namespace "default" "kube-system"))) }}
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
{{- end }}
