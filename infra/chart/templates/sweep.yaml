{{- if .Values.sweep.enabled }}
{{- $hasTrigger := not (empty (include "reconciler.hasTrigger" .)) }}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "reconciler.metadata" (list . "-sweep") | nindent 2 }}
spec:
  schedule: {{ include "reconciler.schedule" . | quote }}
  # A pod that cannot start must not block the next. While it waits, the next goes to another Node.
  # Sweeps that have been given more than the usual time would pile up instead.
  concurrencyPolicy: {{ gt (int .Values.sweep.timeoutSeconds) 120 | ternary "Forbid" "Allow" }}
  startingDeadlineSeconds: 60
  successfulJobsHistoryLimit: {{ $hasTrigger | ternary 0 1 }}
  failedJobsHistoryLimit: 1
  jobTemplate:
    spec:
      # The next sweep is the retry.
      backoffLimit: 0
      # Later successes do not remove a failed Job, and KubeJobFailed fires after 15 minutes.
      ttlSecondsAfterFinished: 600
      # Only a pod that cannot start lasts this long: past the next two sweeps, by default.
      activeDeadlineSeconds: {{ add .Values.sweep.timeoutSeconds (and $hasTrigger (le (int .Values.sweep.timeoutSeconds) 120) | ternary 540 60) }}
      template:
        {{- include "reconciler.sweepPod" (list . "sweep" "Never") | nindent 8 }}
          {{- include "reconciler.spread" (list . "sweep") | nindent 10 }}
{{- end }}
