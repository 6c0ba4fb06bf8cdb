{{/*
A service account with the controller's rights. It takes the context; the names of the `account`, its `role`, and its
roles for `slots` and `events`; what each object's metadata gets; and whether it may write.
*/}}
{{- define "ttfleet.managerRights" -}}
{{- $names := index . 1 }}
{{- $metadata := toYaml (index . 2) }}
{{- $writes := index . 3 }}
{{- with first . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $names.account }}
  namespace: {{ quote .Release.Namespace }}
  {{- $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $names.role }}
  {{- $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get, list, watch]}
  # To see whether the vendor's controller or its flash Jobs still run, in whichever namespace.
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [driver.tenstorrent.com], resources: [tenstorrentdriverpolicies], verbs: [get, list, watch]}
  - {apiGroups: [firmware.tenstorrent.com], resources: [tenstorrentfirmwarepolicies], verbs: [get, list, watch]}
  - {apiGroups: [ttfleet.io], resources: [nodereports, maintenancepolicies, repairpolicies], verbs: [get, list, watch]}
  - {apiGroups: [ttfleet.io], resources: [nodetopologies], verbs: [get]}
  # The nodes that other tools have taken out count toward the budget.
  - {apiGroups: [maintenance.nvidia.com, nodemaintenance.medik8s.io], resources: [nodemaintenances], verbs: [list]}
  # Before a reboot.
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  {{- range dig "rules" list (.Values.healthGates | default dict) }}
  - {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [get, list]}
  {{- end }}
  {{- if $writes }}
  - {apiGroups: [""], resources: [nodes, nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [driver.tenstorrent.com], resources: [tenstorrentdriverpolicies/status], verbs: [update]}
  - {apiGroups: [firmware.tenstorrent.com], resources: [tenstorrentfirmwarepolicies/status], verbs: [update]}
  - {apiGroups: [ttfleet.io], resources: [maintenancepolicies/status, repairpolicies/status], verbs: [update]}
  - {apiGroups: [ttfleet.io], resources: [nodereports], verbs: [create, delete]}
  - {apiGroups: [ttfleet.io], resources: [nodereports/status], verbs: [patch]}
  {{- if .Values.replaceVendor }}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [delete]}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $names.role }}
  {{- $metadata | nindent 2 }}
{{ include "ttfleet.grant" (list . "ClusterRole" $names.role $names.account) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $names.role }}
  namespace: {{ quote .Release.Namespace }}
  {{- $metadata | nindent 2 }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  # For the tokens of health gates, and to notice a changed signing certificate.
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [tt-k8s-driver-manager.tenstorrent.com], verbs: [get]}
  {{- if $writes }}
  - {apiGroups: [batch], resources: [jobs], verbs: [create, patch, delete]}
  # To cue a Job that stands by.
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [tt-k8s-driver-manager.tenstorrent.com], verbs: [update]}
  # RBAC cannot limit `create` to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $names.role }}
  namespace: {{ quote .Release.Namespace }}
  {{- $metadata | nindent 2 }}
{{ include "ttfleet.grant" (list . "Role" $names.role $names.account) }}
---
# The budget that the controller shares with playbooks.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $names.slots }}
  namespace: kube-system
  {{- $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [ttfleet-slots], verbs: [get, list, watch]}
  {{- if $writes }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [ttfleet-slots], verbs: [update]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $names.slots }}
  namespace: kube-system
  {{- $metadata | nindent 2 }}
{{ include "ttfleet.grant" (list . "Role" $names.slots $names.account) }}
{{- if $writes }}
---
# Events about cluster-scoped objects, such as policies, belong in `default`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $names.events }}
  namespace: default
  {{- $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $names.events }}
  namespace: default
  {{- $metadata | nindent 2 }}
{{ include "ttfleet.grant" (list . "Role" $names.events $names.account) }}
{{- end }}
{{- end }}
{{- end }}
