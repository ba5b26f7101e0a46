{{/*
A label selector, as written after `kubectl -l`, as a JSON list of node selector requirements.
Takes (list NAME_OF_THE_VALUE TEXT).
*/}}
{{- define "reconciler.requirements" -}}
{{- $name := first . }}
{{- $operators := dict "=" "In" "==" "In" "in(" "In" "!=" "NotIn" "notin(" "NotIn" ">" "Gt" "<" "Lt" }}
{{- $key := "[-./_A-Za-z0-9]+" }}
{{- $requirements := list }}
{{- range regexFindAll "[^,(]+(\\([^)]*\\))?" (last . | toString | trim) -1 }}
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
