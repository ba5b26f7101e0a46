{{/*
The start of every name: a DNS label that begins with a letter, as a Knative Service needs, and has
at most 44 characters, which leaves room for the bootstrap Job's suffix and within a CronJob's 52.
A name that had to be changed ends in a digest of the original, so that two never become one.
*/}}
{{- define "reconciler.name" -}}
{{- $chart := .Values.nameOverride | default .Chart.Name }}
{{- $wanted := contains $chart .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $chart) }}
{{- $wanted = .Values.fullnameOverride | default $wanted }}
{{- if regexMatch "^[a-z]([-a-z0-9]{0,42}[a-z0-9])?$" $wanted }}
{{- $wanted }}
{{- else }}
{{- $label := regexReplaceAll "[^a-z0-9]+" (lower $wanted) "-" }}
{{- $label = regexMatch "^[a-z]" $label | ternary $label (print "r" $label) }}
{{- printf "%s-%s" (trunc 37 $label | trimSuffix "-") (sha256sum $wanted | trunc 6) }}
{{- end }}
{{- end }}

{{/* The name of what stands outside the release's namespace, where a namesake could clash. */}}
{{- define "reconciler.roleName" -}}
{{ include "reconciler.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{/* The name of the status Lease, which is in kube-system for every release. Empty when there is none. */}}
{{- define "reconciler.statusLease" -}}
{{- if .Values.statusLease.enabled }}
{{- include "reconciler.name" . }}{{ if ne .Release.Namespace "kube-system" }}.{{ .Release.Namespace }}{{ end }}
{{- end }}
{{- end }}

{{- define "reconciler.serviceAccount" -}}
{{- if .Values.serviceAccount.create }}
{{- .Values.serviceAccount.name | default (include "reconciler.name" .) }}
{{- else }}
{{- required "serviceAccount.name is needed when serviceAccount.create is false" .Values.serviceAccount.name }}
{{- end }}
{{- end }}

{{- define "reconciler.selectorLabels" -}}
app.kubernetes.io/name: {{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "reconciler.labels" -}}
{{ include "reconciler.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object in the release's namespace. Takes (list $ SUFFIX). */}}
{{- define "reconciler.metadata" -}}
{{- $ := first . -}}
name: {{ print (include "reconciler.name" $) (last .) | quote }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "reconciler.labels" $ | nindent 2 }}
{{- end }}
