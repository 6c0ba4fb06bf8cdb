{{- define "ttfleet.pmixRules" -}}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
{{- if not (dig "certManager" "enabled" false .Values.kubepmix) }}
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [{{ .Names.pmix }}], verbs: [get, update]}
{{- end }}
{{- end }}

{{- define "ttfleet.pmix" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Names.pmix }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ttfleet.labels" (list . "pmix") | nindent 4 }}
spec:
  replicas: 1 {{- /* all ranks of a job must reach the same one */}}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "ttfleet.selector" (list . "pmix") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ttfleet.labels" (list . "pmix") | nindent 8 }}
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
    spec:
      serviceAccountName: {{ .Names.pmix }}
      priorityClassName: system-cluster-critical
      # A rank does not survive the loss of its server, so a pod that is replaced stays until its jobs have ended.
      terminationGracePeriodSeconds: {{ int .Values.kubepmix.lingerSeconds }}
      {{- include "ttfleet.pod" . | nindent 6 }}
      {{- $placement := include "ttfleet.placement" . | fromYaml }}
      {{- /* It must not return to a node that it has left for a reboot. */}}
      {{- $startup := dict "key" "ttfleet.io/startup" "operator" "Exists" }}
      {{- set $placement "tolerations" (append (.Values.controller.tolerations | default list) $startup | uniq) | toYaml | nindent 6 }}
      containers:
        - name: pmix
          args:
            - pmix
            - --name={{ .Names.pmix }}
            - --namespace={{ .Release.Namespace }}
            - --health-probe-bind-address=:8081
            {{- if dig "certManager" "enabled" false .Values.kubepmix }}
            - --certificate-secret={{ .Names.pmix }}-tls
            {{- end }}
          {{- include "ttfleet.container" . | nindent 10 }}
          ports:
            - {name: pmix, containerPort: 3333}
            - {name: webhook, containerPort: 8443}
            - {name: probes, containerPort: 8081}
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 15
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
{{- end }}

{{- with include "ttfleet.stack" . | fromJson }}
{{- if .On.pmix }}
{{- $values := .Values.kubepmix }}
{{- $managed := dig "certManager" "enabled" false $values }}
{{- $secret := print .Names.pmix ($managed | ternary "-tls" "-certificate") }}
{{ include "ttfleet.account" (list . "pmix" (include "ttfleet.pmixRules" .)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Names.pmix }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ttfleet.labels" (list . "pmix") | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [services], resourceNames: [{{ .Names.pmix }}], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $secret }}], verbs: {{ $managed | ternary "[get]" "[get, update]" }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Names.pmix }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ttfleet.labels" (list . "pmix") | nindent 4 }}
{{ include "ttfleet.grant" (list . "Role" .Names.pmix .Names.pmix) }}
---
{{ include "ttfleet.withPodSettings" (list . "pmix" (include "ttfleet.pmix" .)) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Names.pmix }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ttfleet.labels" (list . "pmix") | nindent 4 }}
spec:
  selector: {{- include "ttfleet.selector" (list . "pmix") | nindent 4 }}
  ports:
    - {name: pmix, port: 3333, targetPort: pmix}
    - {name: webhook, port: 443, targetPort: webhook}
{{- if dig "networkPolicy" "enabled" true $values }}
---
# PMIx has no authentication. The webhook stays open, since nothing says where an API server calls from.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Names.pmix }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ttfleet.labels" (list . "pmix") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "ttfleet.selector" (list . "pmix") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8443}, {port: 8081}]
    - ports: [{port: 3333}]
      from:
        - namespaceSelector: {{ dig "networkPolicy" "namespaceSelector" dict $values | toJson }}
          podSelector:
            matchExpressions:
              - {key: kubepmix.dev/namespace, operator: Exists}
        {{- range dig "networkPolicy" "nodeCIDRs" list $values }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
{{- end }}
{{- end }}
{{- end }}
