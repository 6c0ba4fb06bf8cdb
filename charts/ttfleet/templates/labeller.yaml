{{- define "ttfleet.labellerRules" -}}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
- {apiGroups: [ttfleet.io], resources: [nodetopologies], verbs: [list, watch, delete]}
- {apiGroups: [ttfleet.io], resources: [nodetopologies/status], verbs: [patch]}
{{- end }}

{{/* Takes the context and the kinds of label. */}}
{{- define "ttfleet.labeller" -}}
{{- $kinds := last . }}
{{- with first . }}
{{- $factory := include "ttfleet.factory" . | fromJson -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Names.labeller }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ttfleet.labels" (list . "labeller") | nindent 4 }}
spec:
  replicas: 1
  {{- /* Two with different settings would undo each other's labels. Recreate would wait for a pod on a dead node. */}}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {{- include "ttfleet.selector" (list . "labeller") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ttfleet.labels" (list . "labeller") | nindent 8 }}
    spec:
      serviceAccountName: {{ .Names.labeller }}
      {{- include "ttfleet.pod" . | nindent 6 }}
      {{- include "ttfleet.placement" . | nindent 6 }}
      containers:
        - name: labeller
          args: {{ concat (list "labeller") $factory.args (list "--labels") $kinds | toJson }}
          {{- include "ttfleet.container" . | nindent 10 }}
          resources: {{- .Values.devices.resources | default dict | toYaml | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- range $path, $_ := $factory.volumes }}
            - {name: factory, mountPath: {{ $path }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- range $factory.volumes }}
        - {{ merge (dict "name" "factory") . | toJson }}
        {{- end }}
{{- end }}
{{- end }}

{{- with include "ttfleet.stack" . | fromJson }}
{{- $kinds := list }}
{{- range $kind, $wanted := dict (dig "node-feature-discovery" "alwaysLabel" false .Values | ternary "presence-always" "presence") .On.presence "cards" .On.cards "fabric" .On.fabric }}
  {{- $kinds = append $kinds ($wanted | ternary $kind "") | compact }}
{{- end }}
{{- if $kinds }}
{{ include "ttfleet.account" (list . "labeller" (include "ttfleet.labellerRules" .)) }}
---
{{ include "ttfleet.withPodSettings" (list . "labeller" (include "ttfleet.labeller" (list . $kinds))) }}
{{- end }}
{{- end }}
