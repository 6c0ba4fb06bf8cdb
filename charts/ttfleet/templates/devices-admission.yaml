{{- with include "ttfleet.stack" . | fromJson }}
{{- if and (or .On.presence .On.cards .On.fabric .On.dra) (include "ttfleet.hasAdmissionPolicies" $) }}
{{- $accounts := list }}
{{- range list .Names.discovery .Names.fabric .Names.dra }}
  {{- $accounts = append $accounts (printf "system:serviceaccount:%s:%s" $.Release.Namespace .) }}
{{- end }}
# As for the agent: each device service may write only what is about its own node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Names.ownNode }}
  labels: {{- include "ttfleet.labels" (list . "devices") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [ttfleet.io], apiVersions: ["*"], resources: [nodetopologies], operations: [CREATE, UPDATE]}
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [resourceslices], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: by-a-device-service
      expression: {{ print "request.userInfo.username in " (toJson $accounts) | quote }}
    - name: token-names-a-node
      expression: has(request.userInfo.extra) && 'authentication.kubernetes.io/node-name' in request.userInfo.extra
  variables:
    - name: node
      expression: request.userInfo.extra['authentication.kubernetes.io/node-name'][0]
    - name: subject
      expression: "dyn(request.operation == 'DELETE' ? oldObject : object)"
  validations:
    - expression: >-
        request.resource.resource == 'nodetopologies' ? variables.subject.metadata.name == variables.node :
        has(variables.subject.spec.nodeName) && variables.subject.spec.nodeName == variables.node &&
        variables.subject.spec.driver == 'tenstorrent.com'
      messageExpression: "'a device service on ' + variables.node + ' may write only about that node'"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Names.ownNode }}
  labels: {{- include "ttfleet.labels" (list . "devices") | nindent 4 }}
spec:
  policyName: {{ .Names.ownNode }}
  validationActions: [Deny]
{{- end }}
{{- end }}
