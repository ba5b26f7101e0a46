{{- if .Values.knative.enabled }}
{{- /* By default it sets no pod field that Knative keeps behind a feature flag. */}}
{{- $knative := .Values.knative }}
{{- $args := list "serve" }}
{{- $secrets := dict }}
{{- if not $knative.public }}
  {{- /* Knative's sources cannot send a token. */}}
  {{- $args = append $args "--allow-unauthenticated" }}
{{- else if not $knative.tokenSecret }}
  {{- fail "knative.public needs knative.tokenSecret: the name of a Secret whose key `token` holds the bearer token" }}
{{- end }}
{{- with $knative.tokenSecret }}
  {{- $_ := set $secrets "token" . }}
{{- end }}
{{- if .Values.admission.enabled }}
{{- $_ := set $secrets "admission-token" (print (include "reconciler.name" .) "-admission") }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "reconciler.metadata" (list . "-admission") | nindent 2 }}
data:
  token: {{ include "reconciler.admissionToken" . | b64enc }}
{{- end }}
{{- range $name, $_ := $secrets }}
  {{- $args = append $args (printf "--%s-file=/var/run/secrets/%s/token" $name $name) }}
{{- end }}
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  {{- /*
  Knative routes to a Service's last Revision that became ready. So the public Service has a name of
  its own, under which there has never been a Revision that takes no token.
  */}}
  {{- include "reconciler.metadata" (list . (ternary "-public" "" $knative.public)) | nindent 2 }}
    {{- if not $knative.public }}
    networking.knative.dev/visibility: cluster-local
    {{- end }}
spec:
  template:
    metadata:
      {{- $scale := dict "autoscaling.knative.dev/min-scale" "0" "autoscaling.knative.dev/max-scale" (toString $knative.maxScale) }}
      {{- /* Knative stops a pod about 95 s after its last request, and a Node is retried for 2 minutes. */}}
      {{- $_ := set $scale "autoscaling.knative.dev/scale-down-delay" "60s" }}
      {{- include "reconciler.podMetadata" (list . "function" $scale) | nindent 6 }}
    spec:
      # The function answers within 25 s.
      timeoutSeconds: 30
      {{- with $knative.podSpec }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      containers:
        - {{ include "reconciler.container" (list . $args) | indent 10 | trim }}
            {{- range $name, $_ := $secrets }}
            - {name: {{ $name }}, mountPath: /var/run/secrets/{{ $name }}, readOnly: true}
            {{- end }}
          readinessProbe:
            httpGet:
              path: /readyz
      {{- include "reconciler.podBase" . | nindent 6 }}
        {{- range $name, $secret := $secrets }}
        - name: {{ $name }}
          secret:
            secretName: {{ quote $secret }}
        {{- end }}
{{- end }}
