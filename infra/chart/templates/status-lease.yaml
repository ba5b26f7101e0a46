{{- with $lease := include "reconciler.statusLease" . }}
# Each sweep that worked renews it. It is in the chart so that it goes with the release.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ quote $lease }}
  namespace: kube-system
  labels:
    {{- include "reconciler.labels" $ | nindent 4 }}
    talos-reconciler/status: ""
  annotations:
    talos-reconciler/config-map: {{ printf "%s/%s" $.Release.Namespace (include "reconciler.name" $) | quote }}
    helm.toolkit.fluxcd.io/driftDetection: disabled
{{- /* `create` is for Argo CD, which by default applies no Lease. */}}
{{- $rules := list (dict "group" "coordination.k8s.io" "resource" "leases" "name" $lease "verbs" (list "create" "patch")) }}
{{- $role := print (include "reconciler.roleName" $) ":status" }}
{{- include "reconciler.grant" (dict "root" $ "name" $role "namespace" "kube-system" "account" (include "reconciler.serviceAccount" $) "rules" $rules) }}
{{- end }}
