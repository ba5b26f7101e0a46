{{- if .Values.admission.enabled }}
{{- if not (regexMatch "^https://[^/?#@]+(/[^?#]*)?$" .Values.admission.url) }}
  {{- fail "admission.url must be the function's https:// URL, with no user, query or fragment" }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "reconciler.name" . | quote }}
  labels:
    {{- include "reconciler.labels" . | nindent 4 }}
webhooks:
  {{- range include "reconciler.watched" . | fromJsonArray }}
  - name: {{ .resource }}.talos-reconciler.internal
    admissionReviewVersions: [v1]
    # Nodes must register whether or not the function answers.
    failurePolicy: Ignore
    timeoutSeconds: 2
    sideEffects: NoneOnDryRun
    clientConfig:
      url: {{ printf "%s/admission/%s" (trimSuffix "/" $.Values.admission.url) (include "reconciler.admissionToken" $) | quote }}
      {{- with $.Values.admission.caBundle }}
      caBundle: {{ b64enc . }}
      {{- end }}
    rules:
      - apiGroups: [{{ quote .group }}]
        apiVersions: [v1]
        resources: [{{ .resource }}]
        operations: [CREATE]
    {{- if eq .kind "CertificateSigningRequest" }}
    matchConditions:
      - name: kubelet-serving
        expression: object.spec.signerName == 'kubernetes.io/kubelet-serving'
    {{- end }}
  {{- end }}
{{- end }}
