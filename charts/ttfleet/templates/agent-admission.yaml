{{- with include "ttfleet.context" . | fromJson }}
{{- if and .Values.agent.enabled (include "ttfleet.hasAdmissionPolicies" $) }}
# All agents share one service account, so RBAC alone would let each write the report of any node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Names.agent }}
  labels: {{- include "ttfleet.labels" (list . "agent") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [ttfleet.io], apiVersions: ["*"], resources: [nodereports], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Names.agent }}'
    # Some clusters leave the node out of their tokens. Their agents must still be able to report.
    - name: token-names-a-node
      expression: has(request.userInfo.extra) && 'authentication.kubernetes.io/node-name' in request.userInfo.extra
  variables:
    - name: node
      expression: request.userInfo.extra['authentication.kubernetes.io/node-name'][0]
  validations:
    - expression: object.metadata.name == variables.node
      messageExpression: "'the agent on ' + variables.node + ' may write only the report of that node'"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Names.agent }}
  labels: {{- include "ttfleet.labels" (list . "agent") | nindent 4 }}
spec:
  policyName: {{ .Names.agent }}
  validationActions: [Deny]
{{- end }}
{{- end }}
