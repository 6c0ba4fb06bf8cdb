{{- with include "ttfleet.stack" . | fromJson }}
{{- if .On.pmix }}
{{- $context := . }}
{{- $managed := dig "certManager" "enabled" false .Values.kubepmix }}
{{- $issuer := dig "certManager" "issuerRef" dict .Values.kubepmix }}
# The selectors keep an outage from all that has not opted in. What has would run unwired, so it is refused.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ .Names.pmix }}
  labels: {{- include "ttfleet.labels" (list . "pmix") | nindent 4 }}
  {{- if $managed }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ .Names.pmix }}
  {{- end }}
webhooks:
  {{- range list (list "jobs" "batch" "{key: kubepmix.dev/enabled, operator: In, values: [\"true\"]}") (list "pods" "" "{key: kubepmix.dev/namespace, operator: Exists}") }}
  - name: {{ first . }}.kube-pmix.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    clientConfig:
      service: {name: {{ $context.Names.pmix }}, namespace: {{ quote $context.Release.Namespace }}, path: /mutate/{{ first . }}}
    rules:
      - {apiGroups: [{{ index . 1 | quote }}], apiVersions: [v1], resources: [{{ first . }}], operations: [CREATE]}
    objectSelector:
      matchExpressions:
        - {{ last . }}
  {{- end }}
{{- if not $managed }}
---
# The service fills it.
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Names.pmix }}-certificate
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ttfleet.labels" (list . "pmix") | nindent 4 }}
{{- else }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ .Names.pmix }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ttfleet.labels" (list . "pmix") | nindent 4 }}
spec:
  secretName: {{ .Names.pmix }}-tls
  dnsNames: [{{ .Names.pmix }}.{{ .Release.Namespace }}.svc]
  issuerRef: {{ $issuer | default (dict "kind" "Issuer" "name" .Names.pmix) | toJson }}
{{- if not $issuer }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ .Names.pmix }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ttfleet.labels" (list . "pmix") | nindent 4 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
