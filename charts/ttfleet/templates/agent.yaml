{{- with include "ttfleet.context" . | fromJson }}
{{- if .Values.agent.enabled }}
{{- $hostRoot := .Values.node.hostRoot }}
{{- /* The folders of the host that the agent reads. Not every host has the later ones. */}}
{{- $folders := dict
  "sys" "Directory"
  "proc/sys/kernel" "Directory"
  "lib/modules" "Directory"
  "run" "DirectoryOrCreate"
  "usr/src" "DirectoryOrCreate"
  "usr/local/bin" "DirectoryOrCreate"
  "etc/modprobe.d" "DirectoryOrCreate"
  "var/lib/dkms" "DirectoryOrCreate"
  "var/lib/ttfleet" "DirectoryOrCreate"
  "var/cache/tt-kmd" "DirectoryOrCreate"
}}
{{- $nodes := dict "kubernetes.io/os" "linux" }}
{{- $present := "feature.node.kubernetes.io/pci-1200_1e52.present" }}
{{- if eq (toString .Values.controller.requireTenstorrentLabel) "true" }}
  {{- $_ := set $nodes $present "true" }}
{{- end }}
{{- include "ttfleet.overlay" (list $nodes .Values.agent.nodeSelector) }}
{{- $needsDevice := eq (toString (get $nodes $present)) "true" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Names.agent }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ttfleet.labels" (list . "agent") | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "ttfleet.selector" (list . "agent") | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%} {{- /* no workload depends on an agent */}}
  template:
    metadata:
      labels: {{- include "ttfleet.labels" (list . "agent") | nindent 8 }}
    spec:
      serviceAccountName: {{ .Names.agent }}
      {{- include "ttfleet.pod" . | nindent 6 }}
      nodeSelector: {{- $needsDevice | ternary (omit $nodes $present) $nodes | toYaml | nindent 8 }}
      {{- if $needsDevice }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: {{ $present }}, operator: In, values: ["true"]}
              # The label above goes with a node's last card, and its repair needs the agent.
              - matchExpressions:
                  - {key: repair.ttfleet.io/owned-by, operator: Exists}
              # A node with no device can ask for a reboot too.
              - matchExpressions:
                  - {key: maintenance.ttfleet.io/owned-by, operator: Exists}
      {{- end }}
      tolerations: {{- .Values.agent.tolerations | default list | toYaml | nindent 8 }}
      containers:
        - name: agent
          args: [agent]
          {{- include "ttfleet.container" . | nindent 10 }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: TTFLEET_HOST_ROOT, value: /host}
          resources: {{- .Values.agent.resources | default dict | toYaml | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- range $folder, $_ := $folders }}
            - name: {{ regexReplaceAll "[/.]" $folder "-" }}
              mountPath: /host/{{ $folder }}
              readOnly: true
              {{- if eq $folder "run" }}
              mountPropagation: HostToContainer {{- /* or it would keep the mounts of ended containers busy */}}
              {{- end }}
            {{- end }}
            # Where /lib is /usr/lib, a kernel's link to its headers is ../../../src, which from /host/lib leads here.
            - {name: usr-src, mountPath: /host/src, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- range $folder, $type := $folders }}
        - name: {{ regexReplaceAll "[/.]" $folder "-" }}
          hostPath: {path: {{ printf "%s/%s" $hostRoot $folder | clean | quote }}, type: {{ $type }}}
        {{- end }}
{{- end }}
{{- end }}
