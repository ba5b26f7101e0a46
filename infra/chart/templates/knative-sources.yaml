{{- if include "reconciler.hasKnativeSources" . }}
{{- $name := include "reconciler.name" . }}
{{- $sink := dict "ref" (dict "apiVersion" "serving.knative.dev/v1" "kind" "Service" "name" $name) }}
{{- $watched := include "reconciler.watched" . | fromJsonArray }}
# The source's pod is Knative's code, so it has an account that can only read.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "reconciler.metadata" (list . "-source") | nindent 2 }}
{{- $rules := list }}
{{- range $watched }}
  {{- $rules = append $rules (merge (dict "verbs" (list "get" "list" "watch")) .) }}
{{- end }}
{{- $role := print (include "reconciler.roleName" .) ":source" }}
{{- include "reconciler.grant" (dict "root" . "name" $role "account" (print $name "-source") "rules" $rules) }}
---
apiVersion: sources.knative.dev/v1
kind: ApiServerSource
metadata:
  {{- include "reconciler.metadata" (list . "") | nindent 2 }}
spec:
  serviceAccountName: {{ $name }}-source
  # Given the whole object, the function knows a heartbeat without asking anyone.
  mode: Resource
  resources:
    {{- range $watched }}
    - apiVersion: {{ print .group "/v1" | trimPrefix "/" }}
      kind: {{ .kind }}
      {{- if eq .kind "Node" }}
      # The heartbeats of initialised Nodes would keep the Service up.
      selector:
        {{- include "reconciler.waitingNodesSelector" $ | nindent 8 }}
      {{- end }}
    {{- end }}
  {{- if .Values.knative.createdOnly }}
  filters:
    - exact: {type: dev.knative.apiserver.resource.add}
  {{- end }}
  sink:
    {{- toYaml $sink | nindent 4 }}
{{- with include "reconciler.pingSchedule" . }}
---
apiVersion: sources.knative.dev/v1
kind: PingSource
metadata:
  {{- include "reconciler.metadata" (list $ "") | nindent 2 }}
spec:
  schedule: {{ quote . }}
  sink:
    {{- toYaml $sink | nindent 4 }}
{{- end }}
{{- end }}
