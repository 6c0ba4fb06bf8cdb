{{/* Sets .Images. */}}
{{- define "ttfleet.setImages" -}}
  {{- $images := dict }}
  {{- range $key, $ours := dict "controller" "ttfleet" "driver" "ttfleet-node" "flasher" "ttfleet-node" }}
    {{- $image := include "ttfleet.givenImage" (list $.Values $key) | fromJson }}
    {{- $tools := include "ttfleet.givenImage" (list $.Values "tools") | fromJson }}
    {{- if ne $key "controller" }}
      {{- $image = or $tools.repository $tools.tag | empty | ternary $image $tools }}
      {{- $_ := set $image "pullPolicy" ($tools.pullPolicy | default $image.pullPolicy) }}
    {{- end }}

    {{- if hasPrefix "ghcr.io/tenstorrent/" ($image.repository | default "") }}
      {{- $change := printf "%s.image: %s is the vendor's, so %s runs in its place." $image.key $image.repository $ours }}
      {{- include "ttfleet.noteChange" (list $ $change) }}
      {{- $image = omit $image "repository" "tag" }}
    {{- end }}

    {{- $name := include "ttfleet.imageName" (list $ ($image.repository | default $ours) $image.tag) }}
    {{- $_ := set $images $key (dict "name" $name "pullPolicy" ($image.pullPolicy | default "IfNotPresent")) }}
  {{- end }}
  {{- $_ := set . "Images" $images }}
{{- end }}

{{/* Takes the values and a key, and gives that key's image as a JSON object. The vendor's early charts had one string. */}}
{{- define "ttfleet.givenImage" -}}
  {{- $image := dig (last .) "image" dict (first .) }}
  {{- if kindIs "string" $image }}
    {{- $image = dict "repository" $image }}
  {{- end }}
  {{- merge (dict "key" (last .)) $image | toJson }}
{{- end }}

{{/* Takes the context, a repository and a tag. Without a tag, the repository's own tag or digest counts. */}}
{{- define "ttfleet.imageName" -}}
  {{- $context := index . 0 }}
  {{- $version := regexFind "(:[^:/@]+)?(@.+)?$" (index . 1) }}
  {{- $repository := trimSuffix $version (index . 1) }}
  {{- with index . 2 }}
    {{- $version = print (hasPrefix "sha256:" . | ternary "@" ":") . }}
  {{- end }}
  {{- with $context.Values.registry }}
    {{- /* As for a container runtime, the first part is a host if it has a dot or a port, or is localhost. */}}
    {{- $path := regexReplaceAll "^(localhost|[^/]*[.:][^/]*)/" $repository "" }}
    {{- $repository = printf "%s/%s" (trimSuffix "/" .) $path }}
  {{- end }}
  {{- print $repository ($version | default (print ":" $context.Chart.AppVersion)) }}
{{- end }}
