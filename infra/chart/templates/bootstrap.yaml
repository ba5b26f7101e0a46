{{- if .Values.bootstrap.enabled }}
{{- /*
A Job's pod cannot be changed, so each revision and each pod gets a Job of another name, and Helm
deletes the last one. It is no hook: Helm would wait for that, and before the first Node is
registered nothing can run it.
*/}}
{{- $pod := include "reconciler.sweepPod" (list . "bootstrap" "OnFailure") }}
{{- $digest := print .Release.Revision $pod | sha256sum | trunc 8 }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "reconciler.metadata" (list . (print "-bootstrap-" $digest)) | nindent 2 }}
  # The Job deletes itself, and Argo CD and Flux must not take that for drift.
  annotations:
    argocd.argoproj.io/hook: Sync
    helm.toolkit.fluxcd.io/driftDetection: disabled
spec:
  backoffLimit: 6
  # Helm 4's --wait fails if the Job is gone before all else is ready.
  ttlSecondsAfterFinished: 600
  {{- if include "reconciler.hasTrigger" . }}
  # Its Node may never start it. A first Node that comes later than this is left to the triggers.
  activeDeadlineSeconds: {{ add .Values.sweep.timeoutSeconds 540 }}
  {{- end }}
  template:
    {{- $pod | nindent 4 }}
{{- end }}
