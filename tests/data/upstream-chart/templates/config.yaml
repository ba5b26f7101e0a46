apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  ccm-config.yaml: {{ print "global:\n" (toYaml (pick .Values "transformations")) | quote }}
