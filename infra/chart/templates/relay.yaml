{{- with $kind := include "reconciler.relayKind" . }}
apiVersion: apps/v1
kind: {{ $kind }}
metadata:
  {{- include "reconciler.metadata" (list $ "-relay") | nindent 2 }}
spec:
  {{- if eq $kind "Deployment" }}
  replicas: {{ int $.Values.replicaCount }}
  {{- end }}
  {{- with $.Values.updateStrategy }}
  {{ eq $kind "Deployment" | ternary "strategy" "updateStrategy" }}:
    {{- eq .type "RollingUpdate" | ternary . (pick . "type") | toYaml | nindent 4 }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "reconciler.selectorLabels" $ | nindent 6 }}
      app.kubernetes.io/component: relay
  template:
    {{- $args := list "relay" }}
    {{- with include "reconciler.metricsPort" $ }}
      {{- $args = append $args (print "--metrics-listen=:" .) }}
    {{- end }}
    {{- include "reconciler.pod" (list $ "relay" "Always" $args) | nindent 4 }}
{{- end }}
