{{/* Takes the context, the kind and name of a role, and the service account of the release that gets it. */}}
{{- define "ttfleet.grant" -}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 }}}
subjects:
  - {kind: ServiceAccount, name: {{ index . 3 }}, namespace: {{ quote (first .).Release.Namespace }}}
{{- end }}

{{/* Takes the context, a component, and the rules of its service account, which has the component's name. */}}
{{- define "ttfleet.account" -}}
{{- $context := index . 0 }}
{{- $name := get $context.Names (index . 1) }}
{{- $labels := include "ttfleet.labels" (list $context (index . 1)) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote $context.Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
rules: {{- index . 2 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
{{ include "ttfleet.grant" (list $context "ClusterRole" $name $name) }}
{{- end }}
