{{/*
A device service's DaemonSet. It takes the context, a component, and one or more texts of YAML with:
  args        the command
  reads       folders of the host, each mounted read-only under /host
  writes      by path in the container, folders that the host shares with it
  volumes     by path in the container, other volume sources, mounted read-only
  everywhere  it runs on nodes with no device too
  gate        a deploy gate that sends it away
  pod, container, labels    what else those get
*/}}
{{- define "ttfleet.deviceService" -}}
{{- include "ttfleet.withPodSettings" (list (index . 0) (index . 1) (include "ttfleet.deviceDaemonSet" .)) }}
{{- end }}

{{- define "ttfleet.deviceDaemonSet" -}}
{{- $context := index . 0 }}
{{- $component := index . 1 }}
{{- $own := dict }}
{{- range slice . 2 }}
  {{- with (fromYaml .).Error }}{{ fail . }}{{ end }}
  {{- include "ttfleet.overlay" (list $own (fromYaml .)) }}
{{- end }}
{{- $volumes := list (dict "name" "tmp" "emptyDir" dict) }}
{{- $mounts := list (dict "name" "tmp" "mountPath" "/tmp") }}
{{- $sources := dict }}
{{- range $own.reads }}
  {{- $_ := set $sources (print "/host/" .) (dict "hostPath" (dict "path" (printf "%s/%s" $context.Values.node.hostRoot . | clean) "type" "DirectoryOrCreate")) }}
{{- end }}
{{- range $path, $folder := $own.writes }}
  {{- $_ := set $sources $path (dict "hostPath" (dict "path" (clean $folder) "type" "DirectoryOrCreate")) }}
{{- end }}
{{- range $path, $source := merge $sources ($own.volumes | default dict) }}
  {{- $name := regexReplaceAll "[^a-z0-9]+" (lower $path) "-" | trunc -60 | trimAll "-" }}
  {{- $volumes = append $volumes (merge (dict "name" $name) $source) }}
  {{- $mounts = append $mounts (dict "name" $name "mountPath" $path "readOnly" (not (hasKey ($own.writes | default dict) $path))) }}
{{- end }}
{{- $pod := include "ttfleet.pod" $context | fromYaml }}
{{- include "ttfleet.overlay" (list $pod $own.pod) }}
{{- $container := include "ttfleet.container" $context | fromYaml }}
{{- include "ttfleet.overlay" (list $container $own.container) }}
{{- with $context -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ get .Names $component }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ttfleet.labels" (list . $component) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "ttfleet.selector" (list . $component) | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels: {{- include "ttfleet.labels" (list . $component) | fromYaml | merge ($own.labels | default dict) | toYaml | nindent 8 }}
    spec:
      {{- toYaml $pod | nindent 6 }}
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: {{- .Values.devices.tolerations | default list | toYaml | nindent 8 }}
      {{- if not $own.everywhere }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range list "feature.node.kubernetes.io/pci-1200_1e52.present" "tenstorrent.com/has-tt" }}
              - matchExpressions:
                  - {key: {{ . }}, operator: In, values: ["true"]}
                  {{- with $own.gate }}
                  - {key: {{ . }}, operator: NotIn, values: ["false"]}
                  {{- end }}
              {{- end }}
      {{- end }}
      containers:
        - name: {{ $component }}
          args: {{ toJson $own.args }}
          {{- toYaml $container | nindent 10 }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: TTFLEET_HOST_ROOT, value: /host}
          resources: {{- .Values.devices.resources | default dict | toYaml | nindent 12 }}
          volumeMounts: {{- toYaml $mounts | nindent 12 }}
      volumes: {{- toYaml $volumes | nindent 8 }}
{{- end }}
{{- end }}

{{/* The YAML of a service that opens devices. All of /dev, since /dev/tenstorrent is made anew with each load. */}}
{{- define "ttfleet.opensDevices" -}}
pod:
  securityContext: {runAsNonRoot: false, runAsUser: 0, runAsGroup: 0}
container:
  securityContext: {privileged: true, allowPrivilegeEscalation: true}
reads: [sys]
writes:
  /dev: /dev
  /host/var/lib/ttfleet: {{ print .Values.node.hostRoot "/var/lib/ttfleet" | quote }}
{{- end }}

{{/* The factory descriptor, as JSON: `args` for a command, and `volumes` by path. */}}
{{- define "ttfleet.factory" -}}
  {{- $vendors := index .Values "tt-fabric-manager" }}
  {{- $volume := dig "factoryDescriptor" "volume" dict .Values.devices }}
  {{- $folder := $vendors.scaleoutConfigsHostPath }}
  {{- if ($vendors.controller).factorySystemDescriptorSearchPath }}
    {{- $folder = $folder | default "/data/scaleout_configs" }}
  {{- end }}
  {{- if $vendors.scaleoutConfigsImage }}
    {{- $volume = dict "image" (dict "reference" $vendors.scaleoutConfigsImage) }}
  {{- else if and (not $volume) $folder }}
    {{- $volume = dict "hostPath" (dict "path" $folder "type" "DirectoryOrCreate") }}
  {{- end }}
  {{- $path := dig "factoryDescriptor" "path" "" .Values.devices | default ($vendors.controller).factorySystemDescriptorSearchPath | default "" }}
  {{- $args := list (print "--factory=" (trimPrefix "/scaleout_configs" $path | print "/scaleout_configs/" | clean)) }}
  {{- empty $volume | ternary (dict "args" list "volumes" dict) (dict "args" $args "volumes" (dict "/scaleout_configs" $volume)) | toJson }}
{{- end }}
