{{- /*
Checks the config with the new image before an upgrade replaces anything. Even an unchanged config
is checked, since a new version may refuse it. A first install has nothing to protect, and may have
no Node to run a pod.

`helm template` prints hooks too, and a Job that was applied cannot be changed. So the name follows
the values.
*/}}
{{- if .Values.configCheck.enabled }}
{{- $digest := print .Chart.Version (toJson .Values) | sha256sum | trunc 5 }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "reconciler.metadata" (list . "-config-check") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  {{- include "reconciler.configData" . | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "reconciler.metadata" (list . (print "-config-check-" $digest)) | nindent 2 }}
    app.kubernetes.io/component: config-check
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 240
  # One that failed stays this long, for its log.
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      {{- include "reconciler.podMetadata" (list . "config-check" dict) | nindent 6 }}
    spec:
      restartPolicy: Never
      {{- include "reconciler.placement" (list . "config-check") | trim | nindent 6 }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 0
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - {{ include "reconciler.containerBase" . | indent 10 | trim }}
          args: [check, /etc/talos-reconciler/ccm-config.yaml]
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/talos-reconciler, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: {{ print (include "reconciler.name" .) "-config-check" | quote }}
{{- end }}
