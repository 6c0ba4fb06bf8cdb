{{- define "ttfleet.fabricAgent" -}}
{{- $values := index .Values "tt-fabric-manager" -}}
args:
  - fabric-agent
  - --listen=[::]:50053
  - --listen=unix:/run/ttfleet/fabric.sock
  - --remember=/run/ttfleet/cluster-descriptor.yaml
  {{- if $values.discoverWhileInUse }}
  - --discover-while-in-use
  {{- end }}
  {{- with $values.clusterDescriptors }}
  - --descriptor=/descriptors
volumes: {/descriptors: {{ toJson . }}}
  {{- end }}
writes: {/run/ttfleet: /run/ttfleet}
pod: {serviceAccountName: {{ .Names.fabric }}}
container:
  ports:
    - {name: grpc, containerPort: 50053}
  readinessProbe:
    grpc: {port: 50053}
    periodSeconds: 5
    timeoutSeconds: 5
{{- end }}

{{- define "ttfleet.fabricRules" -}}
{{ include "ttfleet.reportRules" . }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
{{- end }}

{{- with include "ttfleet.stack" . | fromJson }}
{{- if .On.fabric }}
{{ include "ttfleet.account" (list . "fabric" (include "ttfleet.fabricRules" .)) }}
---
{{ include "ttfleet.deviceService" (list . "fabric" (include "ttfleet.opensDevices" .) (include "ttfleet.fabricAgent" .)) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ (index .Values "tt-fabric-manager").fullnameOverride | default "tt-fabric-manager" | trunc 57 }}-agent
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ttfleet.labels" (list . "fabric") | nindent 4 }}
spec:
  selector: {{- include "ttfleet.selector" (list . "fabric") | nindent 4 }}
  internalTrafficPolicy: Local
  ports:
    - {name: grpc, port: 50053, targetPort: grpc, appProtocol: grpc}
{{- end }}
{{- end }}
