{{- with include "ttfleet.context" . | fromJson }}
{{- $names := dict "account" .Names.controller "role" .Names.manager "slots" .Names.managerSlots "events" .Names.managerEvents }}
{{- $metadata := dict "labels" (include "ttfleet.labels" (list . "controller") | fromYaml) }}
{{ include "ttfleet.managerRights" (list . $names $metadata (not .Observes)) }}
{{- end }}
