{{- define "ttfleet.servesMetrics" -}}
labels: {app: tt-telemetry}
volumes: {{ (include "ttfleet.factory" . | fromJson).volumes | toJson }}
pod: {automountServiceAccountToken: false}
container:
  ports:
    - {name: telemetry-http, containerPort: {{ int (index .Values "tt-telemetry").port }}}
  livenessProbe:
    httpGet: {path: /api/status, port: telemetry-http}
    periodSeconds: 20
    timeoutSeconds: 5
    failureThreshold: 6
  readinessProbe:
    httpGet: {path: /api/status, port: telemetry-http}
    periodSeconds: 5
    timeoutSeconds: 5
{{- end }}

{{- define "ttfleet.exporter" -}}
reads: [sys, proc, var/log/pods, var/lib/ttfleet]
pod:
  hostPID: true  # the driver lists the holders as the reader's namespace sees them
  securityContext: {supplementalGroups: [0]}  # for the names of the pods' log folders
{{- end }}

{{- $rules := .Files.Get "files/device-alerts.yaml" | fromYaml }}
{{- $dashboard := .Files.Get "files/dashboard.json" }}
{{- with include "ttfleet.stack" . | fromJson }}
{{- if .On.telemetry }}
{{- $values := index .Values "tt-telemetry" }}
{{- $args := concat (list "telemetry" (printf "--bind-address=:%d" (int $values.port))) (include "ttfleet.factory" . | fromJson).args }}
{{- $common := include "ttfleet.servesMetrics" . }}
{{- $labels := include "ttfleet.labels" (list . "telemetry") | fromYaml }}
{{ include "ttfleet.deviceService" (list . "telemetry" $common (include "ttfleet.exporter" .) (dict "args" $args | toJson)) }}

{{- if ($values.collector).enabled }}
{{- $own := dict
  "args" (concat $args (list "--open-devices" (printf "--interval=%d" (int ($values.collector.intervalSeconds | default 60)))))
  "gate" "tenstorrent.com/deploy.tt-telemetry"
}}
---
{{ include "ttfleet.deviceService" (list . "collector" $common (include "ttfleet.opensDevices" .) (toJson $own)) }}
{{- end }}

{{- if ($values.podMonitor).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Names.telemetry }}
  namespace: {{ $values.podMonitor.namespace | default .Release.Namespace | quote }}
  labels: {{- merge dict ($values.podMonitor.additionalLabels | default dict) $labels | toYaml | nindent 4 }}
spec:
  namespaceSelector:
    matchNames: [{{ quote .Release.Namespace }}]
  selector:
    matchLabels: {app: tt-telemetry, app.kubernetes.io/instance: {{ quote .Release.Name }}}
  podMetricsEndpoints:
    - port: telemetry-http
      path: /metrics
      {{- with $values.podMonitor.interval }}
      interval: {{ . }}
      {{- end }}
{{- end }}

{{- if ($values.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Names.telemetry }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict ($values.prometheusRule.additionalLabels | default dict) $labels | toYaml | nindent 4 }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}

{{- if ($values.dashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Names.telemetry }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (dict "grafana_dashboard" "1") $labels | toYaml | nindent 4 }}
data:
  tenstorrent.json: {{ toJson $dashboard }}
{{- end }}
{{- end }}
{{- end }}
