{{/*
Refuses each scalar in the rules that Helm may have changed: it reads `1.10` as 1.1, `007` as 7 and
`yes` as true, also in a key. Takes (list PATH VALUE).
*/}}
{{- define "reconciler.requireStrings" -}}
{{- $path := first . }}
{{- $value := last . }}
{{- if kindIs "map" $value }}
  {{- range $key, $item := $value }}
    {{- if regexMatch "^(true|false|-?[0-9]+(\\.[0-9]+)?(e[-+][0-9]+)?)$" $key }}
      {{- fail (printf "%s has the key %s, which Helm may have made of other text, such as `on` or `1.10`: quote the key, or use configFile if it really is %s" $path $key $key) }}
    {{- end }}
    {{- include "reconciler.requireStrings" (list (print $path "." $key) $item) }}
  {{- end }}
{{- else if kindIs "slice" $value }}
  {{- range $index, $item := $value }}
    {{- include "reconciler.requireStrings" (list (printf "%s[%d]" $path $index) $item) }}
  {{- end }}
{{- else if and (kindIs "bool" $value) (regexMatch "(?i)^transformations\\[[0-9]+\\]\\.(features\\..*|platformMetadata\\.spot)$" $path) }}
{{- else if not (or (typeIs "string" $value) (kindIs "invalid" $value)) }}
  {{- fail (printf "%s must be a string, but Helm has read it as %s, which may not be what you wrote: quote it, or use --set-string" $path (toJson $value)) }}
{{- end }}
{{- end }}
