apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "reconciler.metadata" (list . "") | nindent 2 }}
data:
  {{- if .Values.configFile }}
  {{- /* Quoted, since a block would lose carriage returns and the last line breaks. */}}
  ccm-config.yaml: {{ include "reconciler.config" . | quote }}
  {{- else }}
  ccm-config.yaml: |
    {{- include "reconciler.config" . | trim | nindent 4 }}
  {{- end }}
