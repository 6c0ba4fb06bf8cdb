{{- with include "ttfleet.context" . | fromJson }}
{{- if not .Observes }}
# Takes the Lease from the controller, lets the nodes in flight finish, and lifts our cordons and gates.
# It has no deadline, because it waits for flashes.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Names.windDown }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ttfleet.labels" (list . "hook") | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 86400 {{- /* a failed one stays for its log */}}
  template:
    metadata:
      labels: {{- include "ttfleet.labels" (list . "hook") | nindent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ .Names.controller }}
      {{- include "ttfleet.managerPod" . | nindent 6 }}
      containers:
        - name: wind-down
          args: [wind-down]
          {{- include "ttfleet.managerContainer" . | nindent 10 }}
{{- end }}
{{- end }}
