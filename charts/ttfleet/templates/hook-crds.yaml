{{- /*
Helm never upgrades what is in crds/, Helm 4 refuses to install over the vendor's CRDs from there, and it would
delete templated CRDs, and each policy with them. So a Job installs the CRDs that the image carries. A rollback
leaves the newer ones, because older ones would prune fields from the policies.
*/}}
{{- with include "ttfleet.stack" . | fromJson }}
{{- $beforeTheJob := dict
  "helm.sh/hook" "pre-install,pre-upgrade"
  "helm.sh/hook-weight" "-1"
  "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed"
}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Names.crds }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ttfleet.labels" (list . "hook") | nindent 4 }}
  annotations: {{- toYaml $beforeTheJob | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Names.crds }}
  labels: {{- include "ttfleet.labels" (list . "hook") | nindent 4 }}
  annotations: {{- toYaml $beforeTheJob | nindent 4 }}
rules:
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [create]}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - nodereports.ttfleet.io
      - nodetopologies.ttfleet.io
      - maintenancepolicies.ttfleet.io
      - repairpolicies.ttfleet.io
      - tenstorrentdriverpolicies.driver.tenstorrent.com
      - tenstorrentfirmwarepolicies.firmware.tenstorrent.com
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Names.crds }}
  labels: {{- include "ttfleet.labels" (list . "hook") | nindent 4 }}
  annotations: {{- toYaml $beforeTheJob | nindent 4 }}
{{ include "ttfleet.grant" (list . "ClusterRole" .Names.crds .Names.crds) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Names.crds }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ttfleet.labels" (list . "hook") | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 86400 {{- /* a failed one stays for its log, and no uninstall would remove it */}}
  template:
    metadata:
      labels: {{- include "ttfleet.labels" (list . "hook") | nindent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ .Names.crds }}
      {{- include "ttfleet.pod" . | nindent 6 }}
      {{- include "ttfleet.placement" . | nindent 6 }}
      containers:
        - name: install-crds
          args: [install-crds]
          {{- include "ttfleet.container" . | nindent 10 }}
          resources: {{- .Values.controller.resources | default dict | toYaml | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
{{- end }}
