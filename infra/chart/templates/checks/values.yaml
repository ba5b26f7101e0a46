{{- /* Helm renders subfolders first, so these refusals come before any error that they explain. */}}

{{- /* `--reuse-values` keeps the installed chart's defaults too, and this value with them. */}}
{{- $version := (include "reconciler.generated" . | fromJson).version }}
{{- if ne (toString .Values.defaultsVersion) $version }}
  {{- fail (printf "these values hold the defaults of another version than %s. Upgrade without --reuse-values: save your own values with `helm get values %s --namespace %s --output yaml > values.yaml`, take any defaultsVersion out, and pass --values values.yaml" $version .Release.Name .Release.Namespace) }}
{{- end }}

{{- include "reconciler.requireStrings" (list "transformations" .Values.transformations) }}

{{- with include "reconciler.wakeBlockingFlag" . }}
  {{- if or (include "reconciler.relayKind" $) $.Values.knative.enabled }}
    {{- fail (printf "extraArgs: only a sweep can honour %s, so it cannot go with a relay or with Knative" .) }}
  {{- end }}
{{- end }}

{{- /* Only cloud-node sets the labels that take a Node out of the source's selector. */}}
{{- if and (include "reconciler.hasKnativeSources" .) (not .Values.knative.createdOnly) }}
  {{- $controllers := include "reconciler.controllers" . | fromJsonArray }}
  {{- if and (without $controllers "node-csr-approval") (not (has "cloud-node" $controllers)) }}
    {{- fail "without cloud-node, every Node's heartbeats would keep the Knative Service up: set knative.createdOnly, or add cloud-node to enabledControllers" }}
  {{- end }}
{{- end }}

{{- if .Values.configFile }}
  {{- $config := .Values.config | default dict }}
  {{- $reconciler := $config.reconciler | default dict }}
  {{- $settings := concat (values ($config.global | default dict)) (values ($reconciler.externalIP | default dict)) (list $reconciler.nodeSelector $reconciler.enforce) }}
  {{- if .Values.transformations }}
    {{- fail "configFile replaces transformations: move the rules into that file, or leave it out" }}
  {{- else if or (compact $settings) (has $reconciler.identity (list "name-or-uuid" "none")) (has $reconciler.waitForMetadata (list false)) }}
    {{- fail "configFile replaces config: move those settings into that file, or leave it out" }}
  {{- end }}
{{- end }}
