{{/* Takes the context, all that was given, and files/keys.yaml. Sets .Values, .Pods and .Unused. */}}
{{- define "ttfleet.takeValues" -}}
  {{- $context := index . 0 }}
  {{- $keys := index . 2 }}
  {{- $state := dict "given" (index . 1) "taken" dict "unused" list }}
  {{- $values := dict }}
  {{- $outranked := include "ttfleet.outrankedKeys" (list $context $state.given) | fromJsonArray }}
  {{- range $keys.values }}
    {{- include "ttfleet.find" (list $state .) }}
    {{- if and $state.found (not (has . $outranked)) }}
      {{- $_ := set $state.taken . true }}
      {{- $nested := first $state.found }}
      {{- range splitList "." . | reverse }}
        {{- $nested = dict . $nested }}
      {{- end }}
      {{- include "ttfleet.overlay" (list $values $nested) }}
    {{- end }}
  {{- end }}
  {{- $pods := dict }}
  {{- range $component, $sections := $keys.pods }}
    {{- $_ := set $pods $component dict }}
    {{- range $sections }}
      {{- include "ttfleet.takePodSettings" (list $context $state . $keys.podSettings $component (get $pods $component)) }}
    {{- end }}
  {{- end }}
  {{- include "ttfleet.listUnused" (list $state "" $state.given) }}
  {{- $_ := set $context "Values" $values }}
  {{- $_ := set $context "Pods" $pods }}
  {{- $_ := set $context "Unused" $state.unused }}
{{- end }}

{{/* Takes the state and a key with dots. Sets its `found` to a list of that key's value, or to an empty one. */}}
{{- define "ttfleet.find" -}}
  {{- $found := list (first .).given }}
  {{- range splitList "." (last .) }}
    {{- if and $found (kindIs "map" (first $found)) (hasKey (first $found) .) }}
      {{- $found = list (get (first $found) .) }}
    {{- else }}
      {{- $found = list }}
    {{- end }}
  {{- end }}
  {{- $_ := set (first .) "found" $found }}
{{- end }}

{{/* Takes the context and all that was given. Gives the vendor's keys over which another key wins, as JSON. */}}
{{- define "ttfleet.outrankedKeys" -}}
  {{- $given := last . }}
  {{- $keys := list }}
  {{- if (first .).On.fabric }}
    {{- $keys = append $keys "tt-dra-driver.kubeletPlugin.fabricManagerAgentAddress" }}
  {{- end }}
  {{- if ne (dig "tt-dra-driver" "kubeletPlugin" "kubeletDir" "/var/lib/kubelet" $given | clean) "/var/lib/kubelet" }}
    {{- $keys = append $keys "tt-dra-driver.kubeletPlugin.kubeletPluginsDirectoryPath" }}
    {{- $keys = append $keys "tt-dra-driver.kubeletPlugin.kubeletRegistrarDirectoryPath" }}
  {{- end }}
  {{- if dig "devices" "factoryDescriptor" "volume" "" $given }}
    {{- $keys = concat $keys (list "tt-fabric-manager.scaleoutConfigsImage" "tt-fabric-manager.scaleoutConfigsHostPath") }}
  {{- else if dig "tt-fabric-manager" "scaleoutConfigsImage" "" $given }}
    {{- $keys = append $keys "tt-fabric-manager.scaleoutConfigsHostPath" }}
  {{- end }}
  {{- if dig "devices" "factoryDescriptor" "path" "" $given }}
    {{- $keys = append $keys "tt-fabric-manager.controller.factorySystemDescriptorSearchPath" }}
  {{- end }}
  {{- toJson $keys }}
{{- end }}

{{/* Takes the context, the state, a section's key, the settings' names, a component, and its settings, which it adds to. */}}
{{- define "ttfleet.takePodSettings" -}}
  {{- $context := index . 0 }}
  {{- $state := index . 1 }}
  {{- $section := index . 2 }}
  {{- $own := last . }}
  {{- $secrets := print (splitList "." $section | first) ".imagePullSecrets" }}
  {{- include "ttfleet.find" (list $state $secrets) }}
  {{- range $state.found }}
    {{- $_ := set $state.taken $secrets true }}
    {{- $_ := set $own "imagePullSecrets" (concat ($own.imagePullSecrets | default list) .) }}
  {{- end }}
  {{- include "ttfleet.find" (list $state $section) }}
  {{- range $name, $value := first $state.found | default dict }}
    {{- $key := print $section "." $name }}
    {{- $isTaken := and (has $name (index $ 3)) (not (hasKey $own $name)) }}
    {{- if and (kindIs "map" $value) (not $value) }}
      {{- $isTaken = false }}
    {{- else if and (eq $name "nodeSelector") (kindIs "slice" $value) }}
      {{- /* The vendor's telemetry takes a list of host names. */}}
      {{- $_ := set $own "hostnames" $value }}
      {{- $_ := set $state.taken $key true }}
      {{- $isTaken = false }}
    {{- else if and (eq $name "nodeSelector") $own.nodeSelector }}
      {{- /* Both must hold, unless they disagree on a label. */}}
      {{- $both := merge dict $own.nodeSelector $value }}
      {{- $isTaken = deepEqual $both (merge dict $value $own.nodeSelector) }}
      {{- $value = $both }}
    {{- else if eq $name "updateStrategy" }}
      {{- /* Two of a service on one node would share a socket, and the new DRA driver waits for the old to go. */}}
      {{- $surges := not (has (dig "rollingUpdate" "maxSurge" 0 $value | toString) (list "0" "0%")) }}
      {{- $isTaken = and $isTaken (not $surges) (not (has (index $ 4) (list "labeller" "pmix"))) }}
    {{- else if and $isTaken (eq $name "resources") }}
      {{- $value = deepCopy $value }}
      {{- include "ttfleet.raiseMemoryLimit" (list $context $key $value 192) }}
    {{- end }}
    {{- if $isTaken }}
      {{- $_ := set $own $name $value }}
      {{- $_ := set $state.taken $key true }}
    {{- end }}
  {{- end }}
{{- end }}

{{/* Takes the state, a prefix and a map. Adds the keys that were not taken to its `unused`. */}}
{{- define "ttfleet.listUnused" -}}
  {{- $state := first . }}
  {{- range $name, $value := last . }}
    {{- $key := print (index $ 1) $name }}
    {{- if hasKey $state.taken $key }}
    {{- else if kindIs "map" $value }}
      {{- include "ttfleet.listUnused" (list $state (print $key ".") $value) }}
    {{- else }}
      {{- $_ := set $state "unused" (append $state.unused $key) }}
    {{- end }}
  {{- end }}
{{- end }}
