{{- if include "reconciler.wakes" . }}
{{- $name := print (include "reconciler.name" .) "-on-demand" }}
{{- $idle := printf "--idle-timeout=%ds" (int .Values.wake.idleSeconds) }}
{{- $args := list "relay" (print "--scale-to-zero=" $name) $idle }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "reconciler.metadata" (list . "-on-demand") | nindent 2 }}
    app.kubernetes.io/component: on-demand
spec:
  # There is no `replicas`, so Helm, Flux and Argo CD leave it to the wake pods and to this one.
  strategy:
    type: Recreate
  revisionHistoryLimit: 1
  selector:
    matchLabels:
      {{- include "reconciler.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: on-demand
  template:
    {{- include "reconciler.pod" (list . "on-demand" "Always" $args) | nindent 4 }}
      {{- include "reconciler.spread" (list . "on-demand") | nindent 6 }}
      # With a grace period, a pod on a dead machine would never go.
      terminationGracePeriodSeconds: 0
{{- $scale := list (dict "group" "apps" "resource" "deployments/scale" "name" $name "verbs" (list "patch")) }}
{{- include "reconciler.grant" (dict "root" . "name" $name "namespace" .Release.Namespace "account" (include "reconciler.serviceAccount" .) "rules" $scale) }}
{{- end }}
