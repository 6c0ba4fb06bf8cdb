{{- /*
Values that stop the controller would leave its cordons, so this finishes the nodes in mid-turn first. A chart cannot
know what it replaces: a rollback runs hooks that were rendered long before, and Argo CD gives it no cluster to look at.
So the Job looks for itself, and brings its own rights.
*/}}
{{- with include "ttfleet.settings" . | fromJson }}
{{- if or (not .On.manager) .Observes (eq (int .Values.controller.replicas) 0) }}
{{- $name := .Names.stopController }}
{{- $labels := include "ttfleet.labels" (list . "hook") | fromYaml }}
{{- $beforeTheJob := dict
  "helm.sh/hook" "pre-upgrade,pre-rollback"
  "helm.sh/hook-weight" "1"
  "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed"
}}
{{- $names := dict "account" $name "role" $name "slots" .Names.stopSlots "events" .Names.stopEvents }}
{{ include "ttfleet.managerRights" (list . $names (dict "labels" $labels "annotations" $beforeTheJob) true) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade,pre-rollback
    helm.sh/hook-weight: "2"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 86400 {{- /* a failed one stays for its log */}}
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "ttfleet.managerPod" . | nindent 6 }}
      containers:
        - name: stop-controller
          args: [stop-controller]
          {{- include "ttfleet.managerContainer" . | nindent 10 }}
{{- end }}
{{- end }}
