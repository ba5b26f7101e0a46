{{/*
A label selector as a JSON list of node selector requirements. Takes (list NAME_OF_THE_VALUE SELECTOR),
which is written as after `kubectl -l`, or has `matchLabels` and `matchExpressions`.
*/}}
{{- define "reconciler.requirements" -}}
{{- $name := first . }}
{{- $operators := dict "=" "In" "==" "In" "in(" "In" "!=" "NotIn" "notin(" "NotIn" ">" "Gt" "<" "Lt" }}
{{- $key := "[-./_A-Za-z0-9]+" }}
{{- $requirements := list }}
{{- $selector := last . }}
{{- if kindIs "map" $selector }}
  {{- range $label, $value := $selector.matchLabels }}
    {{- $requirements = append $requirements (dict "key" $label "operator" "In" "values" (list $value)) }}
  {{- end }}
  {{- $requirements = concat $requirements ($selector.matchExpressions | default list) }}
  {{- /* Helm has read an unquoted `1.10` as a number, and the text is lost. Better to wake too often. */}}
  {{- range $requirement := $requirements }}
    {{- range $requirement.values | default list }}
      {{- if not (kindIs "string" .) }}
        {{- $requirements = without $requirements $requirement }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range regexFindAll "[^,(]+(\\([^)]*\\))?" (kindIs "string" $selector | ternary $selector "" | trim) -1 }}
  {{- $text := trim . }}
  {{- $label := regexFind $key $text }}
  {{- $rest := trimPrefix $label $text | nospace }}
  {{- $operator := regexFind "^(==?|!=|<|>|(not)?in\\()" $rest }}
  {{- if not $text }}
  {{- else if not $rest }}
    {{- $requirements = append $requirements (dict "key" $label "operator" "Exists") }}
  {{- else if regexMatch (printf "^! *%s$" $key) $text }}
    {{- $requirements = append $requirements (dict "key" $label "operator" "DoesNotExist") }}
  {{- else if and $label $operator (hasPrefix $label $text) (not (regexMatch "[=<>(,] *[^ ,]+ +[^ ,)]" $text)) }}
    {{- $values := trimPrefix $operator $rest | trimSuffix ")" | splitList "," }}
    {{- $requirements = append $requirements (dict "key" $label "operator" (get $operators $operator) "values" $values) }}
  {{- else }}
    {{- fail (printf "%s: %q is not a label selector" $name $text) }}
  {{- end }}
{{- end }}
{{- toJson $requirements }}
{{- end }}

{{/* The requirements for every Node that may wake us, as a JSON list. */}}
{{- define "reconciler.wakingNodes" -}}
{{- $reconciler := (include "reconciler.config" . | fromYaml).reconciler | default dict }}
{{- concat
  (include "reconciler.requirements" (list "reconciler.nodeSelector" ($reconciler.nodeSelector | default "")) | fromJsonArray)
  (include "reconciler.requirements" (list "wake.nodeSelector" (.Values.wake.nodeSelector | default "")) | fromJsonArray)
  | toJson
}}
{{- end }}

{{/*
The requirements that a new Node meets while it waits for us, as a JSON list. Only we set the
platform label: a kubelet can neither set nor remove it.
*/}}
{{- define "reconciler.waitingNodes" -}}
{{- $new := "!node.cloudprovider.kubernetes.io/platform, kubernetes.io/os!=windows, talos-reconciler/wake!=skipped" }}
{{- concat
  (include "reconciler.requirements" (list "" $new) | fromJsonArray)
  (include "reconciler.wakingNodes" . | fromJsonArray)
  | toJson
}}
{{- end }}

{{/* The same as a label selector, which can neither compare numbers nor test a Node's name. */}}
{{- define "reconciler.waitingNodesSelector" -}}
{{- $requirements := list }}
{{- range include "reconciler.waitingNodes" . | fromJsonArray }}
  {{- if not (has .operator (list "Gt" "Lt")) }}
    {{- $requirements = append $requirements . }}
  {{- end }}
{{- end }}
{{- range .Values.wake.excludeNodes }}
  {{- if le (len .) 63 }}
    {{- $requirements = append $requirements (dict "key" "kubernetes.io/hostname" "operator" "NotIn" "values" (list .)) }}
  {{- end }}
{{- end }}
{{- dict "matchExpressions" $requirements | toYaml }}
{{- end }}
