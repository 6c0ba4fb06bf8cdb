{{/* The environment of the controller and of the hooks that take over from it. */}}
{{- define "ttfleet.managerEnv" -}}
  {{- $controller := .Values.controller }}
  {{- $settings := dict
    "OPERATOR_NAMESPACE" .Release.Namespace
    "REQUIRE_TT_PCI_LABEL" (toString $controller.requireTenstorrentLabel)
    "DRIVER_DEPLOY_GATES" (join "," $controller.deployGates)
    "DRIVER_IMAGE" .Images.driver.name
    "FLASHER_IMAGE" .Images.flasher.name
    "INSTALLER_SERVICE_ACCOUNT" .Names.installer
    "TTFLEET_JOB_POD" (include "ttfleet.jobPod" .)
  }}
  {{- with .Values.mirror.volume | empty | ternary .Values.mirror.url "/mirror" }}
    {{- $_ := set $settings "TTFLEET_MIRROR" (include "ttfleet.literal" .) }}
  {{- end }}
  {{- $env := list }}
  {{- range $name, $value := $settings }}
    {{- $env = append $env (dict "name" $name "value" $value) }}
  {{- end }}
  {{- $env = append $env (dict "name" "NODE_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "spec.nodeName"))) }}
  {{- with dig "secret" "" (.Values.notifications | default dict) }}
    {{- $given := $.Values.notifications }}
    {{- $url := dict "secretKeyRef" (dict "name" . "key" ($given.key | default "url")) }}
    {{- $env = append $env (dict "name" "TTFLEET_WEBHOOK_URL" "valueFrom" $url) }}
    {{- $env = append $env (dict "name" "TTFLEET_WEBHOOK_FORMAT" "value" ($given.format | default "auto")) }}
  {{- end }}
  {{- $downloads := include "ttfleet.downloads" . | fromYaml }}
  {{- include "ttfleet.joinEnv" (list $env $downloads.env $controller.extraEnv) }}
{{- end }}

{{/*
What the controller adds to the pod of each node Job, as JSON. Each $ is spelled \u0024, so that the kubelet expands
a $(NAME) in the Job's pod and not here, where a Secret's value would end up in the Job for all to read.
*/}}
{{- define "ttfleet.jobPod" -}}
  {{- $node := .Values.node }}
  {{- $downloads := include "ttfleet.downloads" . | fromYaml }}
  {{- $proxy := include "ttfleet.proxyEnv" (.Values.controller.extraEnv | default list) | fromYamlArray }}
  {{- $prefix := list }}
  {{- with $node.commandPrefix }}
    {{- $prefix = list (dict "name" "TTFLEET_COMMAND_PREFIX" "value" (include "ttfleet.shellJoin" . | include "ttfleet.literal")) }}
  {{- end }}
  {{- /* Both kinds of Job share one pull policy, so one that is not the default wins. */}}
  {{- $pullPolicies := without (list .Images.driver.pullPolicy .Images.flasher.pullPolicy) "IfNotPresent" }}
  {{- $pod := dict
    "hostRoot" (clean $node.hostRoot)
    "imagePullPolicy" (first $pullPolicies | default "IfNotPresent")
    "imagePullSecrets" .Values.imagePullSecrets
    "env" (include "ttfleet.joinEnv" (list $proxy $downloads.env $node.extraEnv $prefix) | fromYamlArray)
    "volumes" (concat ($downloads.volumes | default list) ($node.extraVolumes | default list))
    "volumeMounts" (concat ($downloads.volumeMounts | default list) ($node.extraVolumeMounts | default list))
    "resources" $node.resources
  }}
  {{- range $key, $value := $pod }}
    {{- if not $value }}
      {{- $_ := unset $pod $key }}
    {{- end }}
  {{- end }}
  {{- toRawJson $pod | replace "$" `\u0024` }}
{{- end }}

{{/* The proxy variables of a list, with those that they refer to, as in http://user:$(PASSWORD)@proxy. */}}
{{- define "ttfleet.proxyEnv" -}}
  {{- $wanted := list "HTTP_PROXY" "HTTPS_PROXY" "NO_PROXY" "http_proxy" "https_proxy" "no_proxy" }}
  {{- $kept := list }}
  {{- range reverse . }}
    {{- if has .name $wanted }}
      {{- $kept = prepend $kept . }}
      {{- range regexFindAll `\$\([^)]+\)` (.value | default "") -1 }}
        {{- $wanted = append $wanted (trimAll "$()" .) }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- toYaml $kept }}
{{- end }}

{{/* Joins lists of variables. Of two with one name only the later stays: server-side apply refuses duplicates. */}}
{{- define "ttfleet.joinEnv" -}}
  {{- $joined := list }}
  {{- $seen := list }}
  {{- range compact . | reverse }}
    {{- range reverse . }}
      {{- if not (has .name $seen) }}
        {{- $joined = prepend $joined . }}
        {{- $seen = append $seen .name }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- toYaml $joined }}
{{- end }}

{{/* A variable's value, kept from the kubelet's expansion, which reads $$ as $. */}}
{{- define "ttfleet.literal" -}}
  {{- replace "$" "$$" . }}
{{- end }}

{{- define "ttfleet.shellJoin" -}}
  {{- $words := list }}
  {{- range . }}
    {{- $quoted := printf "'%s'" (replace "'" `'"'"'` .) }}
    {{- $words = append $words (regexMatch `^[\w@%+=:,./-]+$` . | ternary . $quoted) }}
  {{- end }}
  {{- join " " $words }}
{{- end }}
