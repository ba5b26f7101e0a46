{{- $values := .Values.relay.metrics.podMonitor }}
{{- if and $values.enabled (include "reconciler.relayKind" .) }}
{{- if not (include "reconciler.metricsPort" .) }}
  {{- fail "relay.metrics.podMonitor.enabled needs relay.metrics.enabled" }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "reconciler.metadata" (list . "-relay") | nindent 2 }}
    {{- with $values.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "reconciler.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: relay
  podMetricsEndpoints:
    - port: metrics
{{- end }}
