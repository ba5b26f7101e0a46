{{/* What the program says about itself, as JSON: its controllers, their rules, and its flags. */}}
{{- define "reconciler.generated" -}}
{{- .Files.Get "generated.json" }}
{{- end }}

{{/* The controllers that run, by the names that the docs use, as a JSON list. */}}
{{- define "reconciler.controllers" -}}
{{- $generated := include "reconciler.generated" . | fromJson }}
{{- $known := list }}
{{- $aliases := dict "*" "cloud-node" }}
{{- range $controller := $generated.controllers }}
  {{- $known = append $known .name }}
  {{- range .aliases }}
    {{- $_ := set $aliases . $controller.name }}
  {{- end }}
{{- end }}
{{- $on := list }}
{{- $off := list }}
{{- range .Values.enabledControllers | join "," | nospace | splitList "," | compact }}
  {{- $name := get $aliases (trimPrefix "-" .) | default (trimPrefix "-" .) }}
  {{- if has $name $generated.unimplementedControllers }}
  {{- else if not (has $name $known) }}
    {{- fail (printf "enabledControllers: there is no controller %q; use %s" . (join ", " $known)) }}
  {{- else if hasPrefix "-" . }}
    {{- $off = append $off $name }}
  {{- else }}
    {{- $on = append $on $name }}
  {{- end }}
{{- end }}
{{- range $off }}
  {{- $on = without $on . }}
{{- end }}
{{- if not $on }}
  {{- fail "enabledControllers turns no controller on; name one, such as cloud-node" }}
{{- end }}
{{- uniq $on | toJson }}
{{- end }}

{{/* The value of --node-deletion-reasons. Empty without the controller that deletes. */}}
{{- define "reconciler.deletionReasons" -}}
{{- $generated := include "reconciler.generated" . | fromJson }}
{{- $deletes := has "cloud-node-lifecycle" (include "reconciler.controllers" . | fromJsonArray) }}
{{- range .Values.nodeDeletionReasons }}
  {{- if not (has . $generated.deletionReasons) }}
    {{- fail (printf "nodeDeletionReasons: there is no reason %q; use %s" . (join ", " $generated.deletionReasons)) }}
  {{- else if not (or $deletes (has . $generated.defaultDeletionReasons)) }}
    {{- fail "nodeDeletionReasons needs cloud-node-lifecycle in enabledControllers" }}
  {{- end }}
{{- end }}
{{- if $deletes }}{{ join "," .Values.nodeDeletionReasons | default "none" }}{{ end }}
{{- end }}

{{/* The kinds whose objects give those controllers work, as a JSON list. */}}
{{- define "reconciler.watched" -}}
{{- $controllers := include "reconciler.controllers" . | fromJsonArray }}
{{- $kinds := list }}
{{- if without $controllers "node-csr-approval" }}
  {{- $kinds = append $kinds (dict "group" "" "kind" "Node" "resource" "nodes") }}
{{- end }}
{{- if has "node-csr-approval" $controllers }}
  {{- $kinds = append $kinds (dict "group" "certificates.k8s.io" "kind" "CertificateSigningRequest" "resource" "certificatesigningrequests") }}
{{- end }}
{{- toJson $kinds }}
{{- end }}

{{/* The Secret that holds the talosconfig. Empty when nothing asks Talos. */}}
{{- define "reconciler.talosSecret" -}}
{{- if and .Values.omni (not .Values.talosconfigSecret) }}
  {{- fail "omni needs talosconfigSecret; without both, the pods ask Talos directly, which works under Omni too" }}
{{- end }}
{{- $others := without (include "reconciler.controllers" . | fromJsonArray) "node-csr-approval" }}
{{- if or $others (eq .Values.csrVerify "talos") }}
{{- .Values.talosconfigSecret | default (print (include "reconciler.name" .) "-talos") }}
{{- end }}
{{- end }}

{{/* The relay's kind. Empty when there is none. */}}
{{- define "reconciler.relayKind" -}}
{{- if or .Values.useDaemonSet .Values.daemonSet.enabled }}DaemonSet
{{- else if .Values.relay.enabled }}Deployment
{{- end }}
{{- end }}

{{/*
The version of Kubernetes. Helm's library claims 1.20 when it is given none, as under Terraform's
`helm_template`. No Talos that we support runs that, so we then assume what the chart needs.
*/}}
{{- define "reconciler.kubeVersion" -}}
{{- $version := .Capabilities.KubeVersion.Version }}
{{- semverCompare "<1.21.0-0" $version | ternary "1.30.0" $version }}
{{- end }}

{{/* Whether the wake trigger is on. Its admission policy needs Kubernetes 1.30. */}}
{{- define "reconciler.wakes" -}}
{{- $initialises := has "cloud-node" (include "reconciler.controllers" . | fromJsonArray) }}
{{- $isPossible := semverCompare ">=1.30.0-0" (include "reconciler.kubeVersion" .) }}
{{- $isReplaced := or (include "reconciler.relayKind" .) (include "reconciler.hasKnativeSources" .) (include "reconciler.onlyCallsAFunction" .) }}
{{- if and .Values.wake.enabled $initialises $isPossible (not $isReplaced) (not (include "reconciler.wakeBlockingFlag" .)) }}true{{ end }}
{{- end }}

{{/* Whether Knative's sources call the Service. They send no token, so a public Service has none. */}}
{{- define "reconciler.hasKnativeSources" -}}
{{- if and .Values.knative.enabled (not .Values.knative.public) }}true{{ end }}
{{- end }}

{{/* Whether a new Node starts the reconciler. */}}
{{- define "reconciler.scalesFromZero" -}}
{{- or (include "reconciler.wakes" .) (include "reconciler.hasKnativeSources" .) }}
{{- end }}

{{/* Whether something else than the sweep releases new Nodes, so that sweeps can be rare. */}}
{{- define "reconciler.hasTrigger" -}}
{{- or (include "reconciler.scalesFromZero" .) (include "reconciler.relayKind" .) }}
{{- end }}

{{/*
Whether a function does all the work. Such a release may have neither the function's config nor the
right to the host network, so it gets no pod that needs them.
*/}}
{{- define "reconciler.onlyCallsAFunction" -}}
{{- $hasPods := or .Values.sweep.enabled .Values.bootstrap.enabled (include "reconciler.relayKind" .) }}
{{- if and (not $hasPods) (or .Values.knative.enabled .Values.admission.enabled) }}true{{ end }}
{{- end }}

{{/*
A flag in extraArgs that changes what a sweep writes, and that a watching reconciler could not honour.
The exceptions only change what a sweep prints, or how long it may take.
*/}}
{{- define "reconciler.wakeBlockingFlag" -}}
{{- $blocking := list }}
{{- range (include "reconciler.extraArgs" . | fromJson).sweepFlags }}
  {{- /* All that follows `-o` is its value, but what follows `-q` is another flag. */}}
  {{- if not (regexMatch "^(--(all|allow-failures|output|quiet|timeout)|-q|-q?o.*)$" .) }}
    {{- $blocking = append $blocking . }}
  {{- end }}
{{- end }}
{{- first $blocking | default "" }}
{{- end }}

{{- define "reconciler.schedule" -}}
{{- .Values.sweep.schedule | default (empty (include "reconciler.hasTrigger" .) | ternary "* * * * *" "*/5 * * * *") }}
{{- end }}

{{/* The PingSource's schedule. Empty when there is none. Each ping keeps a pod up for minutes. */}}
{{- define "reconciler.pingSchedule" -}}
{{- if not (include "reconciler.hasKnativeSources" .) }}
{{- else if eq (toString .Values.knative.pingSchedule) "auto" }}
  {{- ternary "" "*/10 * * * *" .Values.sweep.enabled }}
{{- else }}
  {{- .Values.knative.pingSchedule | default "" }}
{{- end }}
{{- end }}

{{/*
extraArgs as JSON. `shared` are the arguments for every container that reconciles, and `sweep` those
that only `reconcile` takes. `sweepFlags` and `upstreamFlags` are names alone.
*/}}
{{- define "reconciler.extraArgs" -}}
{{- $upstreamOnly := list
  "allow-untagged-cloud" "authentication-.*" "authorization-.*" "bind-address" "cert-dir"
  "client-ca-file" "cloud-provider" "cluster-name" "concurrent-.*" "configure-cloud-routes"
  "contention-profiling" "controller-start-interval" "disable-http2-serving"
  "enable-leader-migration" "external-cloud-volume-plugin" "feature-gates" "http2-.*" "kube-api-.*"
  "leader-.*" "log-flush-frequency" "log-json-.*" "log-text-.*" "logging-format" "master"
  "min-resync-period" "node-monitor-period" "node-status-update-frequency" "node-sync-period"
  "permit-.*" "profiling" "requestheader-.*" "route-reconciliation-period" "secure-port" "tls-.*"
  "use-service-account-credentials" "v[0-9]*" "version" "vmodule" "webhook.*"
}}
{{- $sweepOnly := (include "reconciler.generated" . | fromJson).sweepOnlyFlags }}
{{- $values := dict "controllers" "enabledControllers" "csr-verify" "csrVerify" "claim-namespace" "claimNamespace.name" "cloud-config" "configFile" "allow-unauthenticated" "knative.public" }}
{{- $lists := dict "shared" list "sweep" list "upstream" list "sharedFlags" list "sweepFlags" list "upstreamFlags" list }}
{{- /* Holds over to the next item, which may be the flag's value. */}}
{{- $list := "shared" }}
{{- range toStrings (.Values.extraArgs | default list) }}
  {{- if hasPrefix "-" . }}
    {{- $flag := regexFind "^[^= ]*" . }}
    {{- with get $values (trimAll "-" $flag) }}
      {{- fail (printf "extraArgs: set the value %s and not the flag %s, so that the rest of the chart follows" . $flag) }}
    {{- end }}
    {{- if regexMatch (printf "^--?(%s)$" (join "|" $upstreamOnly)) $flag }}
      {{- $list = "upstream" }}
    {{- else }}
      {{- /* More may follow a short flag directly, as in `-lpool=a`. */}}
      {{- $list = or (has $flag $sweepOnly) (has (trunc 2 .) $sweepOnly) | ternary "sweep" "shared" }}
    {{- end }}
    {{- $_ := set $lists (print $list "Flags") (append (get $lists (print $list "Flags")) $flag) }}
  {{- end }}
  {{- $_ := set $lists $list (append (get $lists $list) .) }}
{{- end }}
{{- toJson $lists }}
{{- end }}

{{/*
The text of the config file. It always has content, since the reconciler takes a file without any
for "no config", and would then keep what the last rule set.
*/}}
{{- define "reconciler.config" -}}
{{- if not .Values.configFile }}
  {{- $config := deepCopy (.Values.config | default dict) }}
  {{- if and $config.global (not $config.global.clusterName) }}
    {{- $_ := unset $config.global "clusterName" }}
  {{- end }}
  {{- $_ := set $config "transformations" (.Values.transformations | default list) }}
  {{- toYaml $config }}{{ "\n" }}
{{- else if regexMatch "^\\x{FEFF}?(\\s|#[^\\r\\n]*|---|\\.\\.\\.)*$" .Values.configFile }}
  {{- "transformations: []\n" }}
{{- else }}
  {{- .Values.configFile }}
{{- end }}
{{- end }}

{{/* The `data` of a ConfigMap that holds it. */}}
{{- define "reconciler.configData" -}}
{{- if .Values.configFile }}
{{- /* Quoted, since a block would lose carriage returns and the last line breaks. */ -}}
ccm-config.yaml: {{ include "reconciler.config" . | quote }}
{{- else -}}
ccm-config.yaml: |
  {{- include "reconciler.config" . | trim | nindent 2 }}
{{- end }}
{{- end }}

{{/* The port of the relay's metrics. Empty when there are none. */}}
{{- define "reconciler.metricsPort" -}}
{{- if .Values.relay.metrics.enabled }}{{ int .Values.relay.metrics.port }}{{ end }}
{{- end }}

{{- define "reconciler.admissionToken" -}}
{{- if not (regexMatch "^[-._~A-Za-z0-9]{16,}$" .Values.admission.token) }}
  {{- fail "admission.token must be the function's admission token: at least 16 letters, digits or -._~, as from `openssl rand -hex 24`" }}
{{- end }}
{{- .Values.admission.token }}
{{- end }}
