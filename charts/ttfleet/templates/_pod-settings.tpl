{{/* Takes the context, a component, and the YAML of its workload. Gives that with the settings of .Pods. */}}
{{- define "ttfleet.withPodSettings" -}}
  {{- $given := get (first .).Pods (index . 1) }}
  {{- $workload := fromYaml (last .) }}
  {{- with $workload.Error }}{{ fail . }}{{ end }}
  {{- $metadata := $workload.spec.template.metadata }}
  {{- $pod := $workload.spec.template.spec }}
  {{- $container := first $pod.containers }}

  {{- /* Our own labels and annotations win: selectors and the drain depend on them. */}}
  {{- range $field, $more := dict "labels" $given.podLabels "annotations" $given.podAnnotations }}
    {{- with $more }}
      {{- $_ := set $metadata $field (merge dict (get $metadata $field | default dict) .) }}
    {{- end }}
  {{- end }}
  {{- with $given.updateStrategy }}
    {{- $_ := set $workload.spec "updateStrategy" . }}
  {{- end }}
  {{- with $given.imagePullSecrets }}
    {{- $_ := set $pod "imagePullSecrets" (concat ($pod.imagePullSecrets | default list) . | uniq) }}
  {{- end }}
  {{- with $given.resources }}
    {{- $_ := set $container "resources" . }}
  {{- end }}
  {{- include "ttfleet.overlay" (list $pod (pick $given "nodeSelector" "tolerations" "priorityClassName")) }}
  {{- include "ttfleet.applyAffinity" (list $pod $given) }}
  {{- include "ttfleet.applySecurity" (list $pod $container $given) }}
  {{- toYaml $workload }}
{{- end }}

{{/* Takes a pod's spec and its settings. Required node terms replace ours, but for a deploy gate, which a drain needs. */}}
{{- define "ttfleet.applyAffinity" -}}
  {{- $pod := first . }}
  {{- $given := last . }}
  {{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
  {{- $ours := dig "affinity" "nodeAffinity" $required "nodeSelectorTerms" list $pod }}
  {{- $gates := list }}
  {{- range (first $ours | default dict).matchExpressions }}
    {{- if hasPrefix "tenstorrent.com/deploy." .key }}
      {{- $gates = append $gates . }}
    {{- end }}
  {{- end }}
  {{- with $given.affinity }}
    {{- include "ttfleet.overlay" (list $pod (dict "affinity" (deepCopy .))) }}
  {{- end }}
  {{- with $given.hostnames }}
    {{- $term := dict "matchExpressions" (list (dict "key" "kubernetes.io/hostname" "operator" "In" "values" .)) }}
    {{- include "ttfleet.overlay" (list $pod (dict "affinity" (dict "nodeAffinity" (dict $required (dict "nodeSelectorTerms" (list $term)))))) }}
  {{- end }}
  {{- if $gates }}
    {{- range dig "affinity" "nodeAffinity" $required "nodeSelectorTerms" list $pod }}
      {{- $_ := set . "matchExpressions" (concat (.matchExpressions | default list) $gates | uniq) }}
    {{- end }}
  {{- end }}
{{- end }}

{{/* Takes a pod's spec, its container and its settings. A default of ours gives way where the two could not both hold. */}}
{{- define "ttfleet.applySecurity" -}}
  {{- $pod := index . 0 }}
  {{- $own := (index . 1).securityContext }}
  {{- $forPod := (last .).podSecurityContext | default dict }}
  {{- $forContainer := (last .).securityContext | default dict }}
  {{- $added := dig "capabilities" "add" list $forContainer }}
  {{- if or $forContainer.privileged (has "SYS_ADMIN" $added) (has "CAP_SYS_ADMIN" $added) }}
    {{- $_ := set $own "allowPrivilegeEscalation" true }}
  {{- else if eq (toString $forContainer.allowPrivilegeEscalation) "false" }}
    {{- $_ := unset $own "privileged" }}
  {{- end }}
  {{- $both := deepCopy $forPod }}
  {{- include "ttfleet.overlay" (list $both $forContainer) }}
  {{- if eq (toString $both.runAsUser) "0" }}
    {{- $_ := set $pod.securityContext "runAsNonRoot" false }}
  {{- else if $both.runAsNonRoot }}
    {{- $_ := set $pod.securityContext "runAsUser" 65532 }}
  {{- end }}
  {{- include "ttfleet.overlay" (list $pod.securityContext $forPod) }}
  {{- include "ttfleet.overlay" (list $own $forContainer) }}
{{- end }}
