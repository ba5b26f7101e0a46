{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "reconciler.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "reconciler.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if and (include "reconciler.talosSecret" .) (not .Values.talosconfigSecret) }}
---
# Talos answers with a Secret of the same name, and renews it.
apiVersion: talos.dev/v1alpha1
kind: ServiceAccount
metadata:
  {{- include "reconciler.metadata" (list . "-talos") | nindent 2 }}
spec:
  roles: ["os:reader"]
{{- end }}
