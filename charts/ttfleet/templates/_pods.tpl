{{/* In the spec of each of the chart's pods. */}}
{{- define "ttfleet.pod" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
enableServiceLinks: false {{- /* a Service named ttfleet-mirror would add TTFLEET_MIRROR_* variables */}}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* In each of their containers. */}}
{{- define "ttfleet.container" -}}
image: {{ .Images.controller.name | quote }}
imagePullPolicy: {{ .Images.controller.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Where the controller and the hooks run. They lift a cordon and the start-up taint, so neither must keep them out. */}}
{{- define "ttfleet.placement" -}}
{{- $cordon := dict "key" "node.kubernetes.io/unschedulable" "operator" "Exists" "effect" "NoSchedule" -}}
{{- $startup := dict "key" "ttfleet.io/startup" "operator" "Exists" -}}
tolerations: {{- concat (.Values.controller.tolerations | default list) (list $cordon $startup) | uniq | toYaml | nindent 2 }}
{{- with .Values.controller.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.controller.affinity }}
affinity: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The pod that runs rollouts, less its account and container: the controller's, and those of the hooks that take over. */}}
{{- define "ttfleet.managerPod" -}}
{{- $downloads := include "ttfleet.downloads" . | fromYaml -}}
priorityClassName: system-cluster-critical
{{ include "ttfleet.pod" . }}
{{ include "ttfleet.placement" . }}
volumes: {{- prepend ($downloads.volumes | default list) (dict "name" "tmp" "emptyDir" dict) | toYaml | nindent 2 }}
{{- end }}

{{/* That pod's container, less its name and arguments. */}}
{{- define "ttfleet.managerContainer" -}}
{{- $downloads := include "ttfleet.downloads" . | fromYaml -}}
{{ include "ttfleet.container" . }}
env: {{- include "ttfleet.managerEnv" . | nindent 2 }}
resources: {{- .Values.controller.resources | default dict | toYaml | nindent 2 }}
volumeMounts: {{- prepend ($downloads.volumeMounts | default list) (dict "name" "tmp" "mountPath" "/tmp") | toYaml | nindent 2 }}
{{- end }}

{{/* What a pod that downloads needs: the mirror's volume and the certificate authorities. */}}
{{- define "ttfleet.downloads" -}}
{{- $mirror := .Values.mirror.volume }}
{{- $ca := .Values.trustedCA }}
volumes:
  {{- if $mirror }}
  - name: mirror
    {{- toYaml $mirror | nindent 4 }}
  {{- end }}
  {{- if $ca.configMap }}
  - name: trusted-ca
    configMap:
      name: {{ quote $ca.configMap }}
      items:
        - {key: {{ $ca.key | default "ca.crt" | quote }}, path: ca.crt}
  {{- end }}
volumeMounts:
  {{- if $mirror }}
  - {name: mirror, mountPath: /mirror, readOnly: true}
  {{- end }}
  {{- if $ca.configMap }}
  - {name: trusted-ca, mountPath: /etc/ttfleet/trusted-ca, readOnly: true}
  {{- end }}
env:
  {{- if $ca.configMap }}
  - {name: SSL_CERT_FILE, value: /etc/ttfleet/trusted-ca/ca.crt}
  {{- end }}
{{- end }}
