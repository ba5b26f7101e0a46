{{- /*
Checks a config before it replaces the installed one. A first install has none to protect, and may
have no Node to run a pod. Argo CD renders without a cluster, so for it the config is always new.
*/}}
{{- $config := include "reconciler.configData" . }}
{{- $installed := lookup "v1" "ConfigMap" .Release.Namespace (include "reconciler.name" .) }}
{{- $isNew := ne (dig "data" dict $installed | toJson) (print $config "\n" | fromYaml | toJson) }}
{{- if and $isNew (dig "enabled" true (.Values.configCheck | default dict)) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "reconciler.metadata" (list . "-config-check") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  {{- $config | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "reconciler.metadata" (list . "-config-check") | nindent 2 }}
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
