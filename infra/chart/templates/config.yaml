apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "reconciler.metadata" (list . "") | nindent 2 }}
data:
  {{- include "reconciler.configData" . | nindent 2 }}
