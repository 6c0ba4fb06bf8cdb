{{/* Sets .Names. The stem gives way to the suffix, because the name of a Service or a Job must fit in 63 characters. */}}
{{- define "ttfleet.setNames" -}}
  {{- $app := .Values.nameOverride | default .Chart.Name }}
  {{- $full := contains $app .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $app) }}
  {{- $full = .Values.fullnameOverride | default $full | replace "." "-" }}
  {{- $names := dict "app" ($app | trunc 63 | trimSuffix "-") }}
  {{- range list "agent" "controller" "collector" "crds" "discovery" "dra" "fabric" "installer" "labeller" "own-node" "pmix" "telemetry" "manager" "manager-events" "manager-slots" "metrics" "wind-down" "stop-controller" "stop-events" "stop-slots" }}
    {{- $stem := $full | trunc (sub 62 (len .) | int) | trimSuffix "-" }}
    {{- $_ := set $names (camelcase . | untitle) (printf "%s-%s" $stem .) }}
  {{- end }}
  {{- $_ := set . "Names" $names }}
{{- end }}

{{/* Takes the context and a component. These are the vendor's three, so that its dashboards and habits still work. */}}
{{- define "ttfleet.selector" -}}
{{- $context := first . -}}
app.kubernetes.io/name: {{ $context.Names.app | quote }}
app.kubernetes.io/instance: {{ $context.Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the context and a component. By the last label the controller tells its own pods from the vendor's. */}}
{{- define "ttfleet.labels" -}}
{{- $context := first . -}}
{{ include "ttfleet.selector" . }}
app.kubernetes.io/version: {{ $context.Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ $context.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $context.Chart.Name $context.Chart.Version | replace "+" "_" | trunc 63 | trimAll "-_." }}
{{- if has (last .) (list "controller" "agent" "hook" "discovery" "labeller" "telemetry" "collector" "fabric" "dra" "pmix") }}
ttfleet.io/component: {{ last . }}
{{- end }}
{{- end }}
