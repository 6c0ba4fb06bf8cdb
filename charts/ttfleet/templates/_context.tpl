{{/*
What each manifest is rendered with, as JSON: .Release and .Chart as usual, .Values in one spelling and checked, and
  .Names     the name of each object
  .Images    controller, driver and flasher, each with `name` and `pullPolicy`
  .Pods      by component, the settings that were given for its pod
  .Changes   what was not taken as given, for the notes
  .Unused    the keys that were not taken at all
  .On        which parts are installed
  .Observes  whether the controller only observes
*/}}
{{- define "ttfleet.settings" -}}
  {{- if not (hasKey . "ttfleetSettings") }}
    {{- $_ := set . "ttfleetSettings" (include "ttfleet.workOutSettings" .) }}
  {{- end }}
  {{- .ttfleetSettings }}
{{- end }}

{{- define "ttfleet.workOutSettings" -}}
  {{- $given := dict }}
  {{- include "ttfleet.overlay" (list $given (omit .Values "tt-k8s-driver-manager")) }}
  {{- include "ttfleet.overlay" (list $given (index .Values "tt-k8s-driver-manager")) }}
  {{- $on := include "ttfleet.parts" (list $ $given) | fromJson }}
  {{- $chart := dict "Name" .Chart.Name "Version" .Chart.Version "AppVersion" .Chart.AppVersion }}
  {{- $context := dict "Release" .Release "Chart" $chart "Changes" list "On" $on }}
  {{- include "ttfleet.takeValues" (list $context $given (.Files.Get "files/keys.yaml" | fromYaml)) }}
  {{- $values := $context.Values }}
  {{- include "ttfleet.completeValues" $values }}
  {{- if has true (values $on) }}
    {{- include "ttfleet.checkValues" $values }}
  {{- end }}
  {{- $_ := set $context "Observes" (or $values.observeOnly (has "--observe-only" ($values.controller.extraArgs | default list))) }}
  {{- include "ttfleet.setNames" $context }}
  {{- include "ttfleet.setImages" $context }}
  {{- include "ttfleet.raiseMemoryLimit" (list $context "controller.resources" $values.controller.resources 384) }}
  {{- toJson $context }}
{{- end }}

{{/* The same, but empty if no part is installed, so that a `with` around a manifest then leaves it out. */}}
{{- define "ttfleet.stack" -}}
  {{- $settings := include "ttfleet.settings" . | fromJson }}
  {{- has true (values $settings.On) | ternary $settings dict | toJson }}
{{- end }}

{{/* The same for the manifests of the controller and the agent, and so empty without them. */}}
{{- define "ttfleet.context" -}}
  {{- $stack := include "ttfleet.stack" . | fromJson }}
  {{- dig "On" "manager" false $stack | ternary $stack dict | toJson }}
{{- end }}

{{/* Takes the root and the values. An observer changes nothing, so it comes with no device service. */}}
{{- define "ttfleet.parts" -}}
  {{- $root := first . }}
  {{- $values := last . }}
  {{- $may := and (ne (toString $root.Values.enabled) "false") (not $values.observeOnly) }}
  {{- $on := dict "manager" (dig "enabled" true $values) }}
  {{- range $part, $key := dict "presence" "node-feature-discovery" "cards" "tt-feature-discovery" "telemetry" "tt-telemetry" "fabric" "tt-fabric-manager" "dra" "tt-dra-driver" "pmix" "kubepmix" }}
    {{- $_ := set $on $part (and $may (dig $key "enabled" true $values)) }}
  {{- end }}
  {{- $_ := set $on "dra" (and $on.dra (ne (include "ttfleet.draVersion" $root) "")) }}
  {{- toJson $on }}
{{- end }}

{{/*
Lays the second map over the first, in place, as Helm lays a values file over the defaults: null removes a key, and
false, "" and [] count as values. Sprig's merge functions do neither reliably.
*/}}
{{- define "ttfleet.overlay" -}}
  {{- $base := first . }}
  {{- range $key, $value := last . }}
    {{- if kindIs "invalid" $value }}
      {{- $_ := unset $base $key }}
    {{- else if kindIs "map" $value }}
      {{- if not (kindIs "map" (get $base $key)) }}
        {{- $_ := set $base $key dict }}
      {{- end }}
      {{- include "ttfleet.overlay" (list (get $base $key) $value) }}
    {{- else }}
      {{- $_ := set $base $key $value }}
    {{- end }}
  {{- end }}
{{- end }}

{{/* Puts back what a null has removed and the manifests cannot do without. */}}
{{- define "ttfleet.completeValues" -}}
  {{- range list "controller" "agent" "metrics" }}
    {{- if not (hasKey $ .) }}
      {{- fail (printf "`%s:` has nothing under it, which would drop all its defaults. Remove that line." .) }}
    {{- end }}
  {{- end }}
  {{- $needed := dict
    "controller" (dict "replicas" 1 "requireTenstorrentLabel" true "deployGates" (list "tenstorrent.com/deploy.tt-telemetry"))
    "metrics" (dict "port" 8080 "service" dict "serviceMonitor" dict)
    "node" (dict "hostRoot" "/")
    "devices" dict
    "tt-telemetry" (dict "port" 8080)
    "tt-fabric-manager" (dict "fullnameOverride" "tt-fabric-manager")
    "tt-dra-driver" (dict "kubeletPlugin" (dict "kubeletDir" "/var/lib/kubelet" "cdiRoot" "/var/run/cdi"))
    "kubepmix" (dict "lingerSeconds" 2592000)
    "mirror" dict
    "trustedCA" dict
  }}
  {{- include "ttfleet.overlay" (list $needed .) }}
  {{- include "ttfleet.overlay" (list . $needed) }}
{{- end }}

{{/* The mistakes for which the schema could give no helpful message. */}}
{{- define "ttfleet.checkValues" -}}
  {{- if or (.vfioManager).enabled ((.vfioManager).hotplugStub).enabled }}
    {{- fail "ttfleet does not bind devices to VFIO. Set vfioManager.enabled and vfioManager.hotplugStub.enabled to false, and keep VFIO nodes out of your policies." }}
  {{- end }}
  {{- if and .metrics.serviceMonitor.enabled (not .metrics.service.enabled) }}
    {{- fail "metrics.serviceMonitor.enabled needs metrics.service.enabled: the ServiceMonitor scrapes that Service." }}
  {{- end }}
  {{- if eq (int .metrics.port) 8081 }}
    {{- fail "metrics.port cannot be 8081, which the health probes use." }}
  {{- end }}
  {{- if and .mirror.url .mirror.volume }}
    {{- fail "Give mirror.url or mirror.volume, not both." }}
  {{- end }}
  {{- if gt (len (.mirror.volume | default dict)) 1 }}
    {{- fail (printf "mirror.volume takes one volume source, but has %s." (keys .mirror.volume | sortAlpha | join " and ")) }}
  {{- end }}
{{- end }}

{{/*
Takes the context, the key of some resources, those, and the least limit in MiB. One that was written for the vendor's
compiled programs would have ours killed.
*/}}
{{- define "ttfleet.raiseMemoryLimit" -}}
  {{- $context := index . 0 }}
  {{- $limits := (index . 2 | default dict).limits }}
  {{- with ($limits).memory }}
    {{- $unit := regexFind "[A-Za-z]*$" (toString .) }}
    {{- $bytesPer := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "E" 1e18 "Ki" 0x1p10 "Mi" 0x1p20 "Gi" 0x1p30 "Ti" 0x1p40 "Pi" 0x1p50 "Ei" 0x1p60 }}
    {{- if lt (mulf (trimSuffix $unit (toString .)) (get $bytesPer $unit)) (mulf (last $) $bytesPer.Mi) }}
      {{- $_ := set $limits "memory" (printf "%dMi" (last $)) }}
      {{- include "ttfleet.noteChange" (list $context (printf "%s.limits.memory: %v is too little for ttfleet, so it is %dMi." (index $ 1) . (last $))) }}
    {{- end }}
  {{- end }}
{{- end }}

{{/* Takes the context and a sentence for the notes. */}}
{{- define "ttfleet.noteChange" -}}
  {{- $_ := set (first .) "Changes" (append (first .).Changes (last .) | uniq) }}
{{- end }}
