{{- if .Values.sweep.enabled }}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "reconciler.metadata" (list . "-sweep") | nindent 2 }}
spec:
  schedule: {{ .Values.sweep.schedule | quote }}
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 60
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 1
  jobTemplate:
    spec:
      # The next sweep is the retry, so a Node that keeps failing leaves one failed pod.
      backoffLimit: 0
      # A minute more than the sweep's own limit. A pod that cannot start must not block the next.
      activeDeadlineSeconds: {{ add .Values.sweep.timeoutSeconds 60 }}
      template:
        {{- include "reconciler.sweepPod" (list . "sweep" "Never") | nindent 8 }}
{{- end }}
