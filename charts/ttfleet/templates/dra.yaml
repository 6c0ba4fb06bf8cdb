{{- define "ttfleet.draPlugin" -}}
{{- $values := (index .Values "tt-dra-driver").kubeletPlugin }}
{{- $plugins := $values.kubeletPluginsDirectoryPath | default (print $values.kubeletDir "/plugins") | clean }}
{{- $registrar := $values.kubeletRegistrarDirectoryPath | default (print $values.kubeletDir "/plugins_registry") | clean -}}
args:
  - dra-plugin
  - {{ print "--plugins-dir=" $plugins | quote }}
  - {{ print "--registrar-dir=" $registrar | quote }}
  - --cdi-root=/cdi
  - --health-probe-bind-address=:51515
  - {{ print "--fabric-agent=" (.On.fabric | ternary "unix:/run/ttfleet/fabric.sock" ($values.fabricManagerAgentAddress | default "")) | quote }}
  {{- if $values.resetOnRelease }}
  - --reset-on-release
reads: [sys, dev, proc/driver]
  {{- else }}
reads: [sys, dev, var/lib/ttfleet]
  {{- end }}
writes:
  /cdi: {{ quote $values.cdiRoot }}
  {{- /* The kubelet is told the socket's path, so it must be the same on both sides. */}}
  {{- range list (print $plugins "/tenstorrent.com") $registrar }}
  {{ quote . }}: {{ quote . }}
  {{- end }}
  {{- if .On.fabric }}
  /run/ttfleet: /run/ttfleet
  {{- end }}
pod:
  serviceAccountName: {{ .Names.dra }}
  priorityClassName: system-node-critical
  securityContext: {runAsNonRoot: false, runAsUser: 0, runAsGroup: 0, seLinuxOptions: {type: spc_t}}
container:
  livenessProbe:
    httpGet: {path: /healthz, port: 51515}
    periodSeconds: 20
    timeoutSeconds: 5
    failureThreshold: 6
  readinessProbe:
    httpGet: {path: /readyz, port: 51515}
    periodSeconds: 5
    timeoutSeconds: 5
{{- end }}

{{- define "ttfleet.draRules" -}}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, create, update, delete]}
{{- end }}

{{- with include "ttfleet.stack" . | fromJson }}
{{- if .On.dra }}
{{ include "ttfleet.account" (list . "dra" (include "ttfleet.draRules" .)) }}
---
{{- $opens := (index .Values "tt-dra-driver").kubeletPlugin.resetOnRelease | default false | ternary (include "ttfleet.opensDevices" .) "{}" }}
{{ include "ttfleet.deviceService" (list . "dra" $opens (include "ttfleet.draPlugin" .)) }}
---
apiVersion: {{ include "ttfleet.draVersion" $ }}
kind: DeviceClass
metadata:
  name: tenstorrent.com
  labels: {{- include "ttfleet.labels" (list . "dra") | nindent 4 }}
spec:
  {{- if semverCompare ">=1.34.0-0" $.Capabilities.KubeVersion.Version }}
  extendedResourceName: tenstorrent.com/chip
  {{- end }}
  selectors:
    - cel: {expression: device.driver == 'tenstorrent.com'}
{{- end }}
{{- end }}
