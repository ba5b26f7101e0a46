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
    {{- include "reconciler.pod" (list $ "relay" "Always" (list "relay")) | nindent 4 }}
{{- end }}
