{{- define "ttfleet.discovery" -}}
args: [discovery]
everywhere: true
reads: [sys]
pod: {serviceAccountName: {{ .Names.discovery }}}
{{- end }}

{{- define "ttfleet.reportRules" -}}
- {apiGroups: [ttfleet.io], resources: [nodetopologies], verbs: [get, create, patch]}
{{- end }}

{{- with include "ttfleet.stack" . | fromJson }}
{{- if or .On.presence .On.cards }}
{{ include "ttfleet.account" (list . "discovery" (include "ttfleet.reportRules" .)) }}
---
{{ include "ttfleet.deviceService" (list . "discovery" (include "ttfleet.discovery" .)) }}
{{- end }}
{{- end }}
