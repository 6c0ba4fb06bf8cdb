{{/*
Takes the root, a group/version, a kind, and the first Kubernetes that serves it by default, or "". It is "true" if the
cluster serves that kind, and else empty.

`helm template` lists every group/version that Helm was built with, whatever --kube-version says, and adds those of
--api-versions. So a group/version counts only if it is there twice. A cluster's own list, as `helm install`, Flux and
Argo CD give it, has every kind too.
*/}}
{{- define "ttfleet.serves" -}}
  {{- $known := (index . 0).Capabilities }}
  {{- $api := index . 1 }}
  {{- $times := 0 }}
  {{- $isListed := $known.APIVersions.Has (printf "%s/%s" $api (index . 2)) }}
  {{- if not ($known.APIVersions.Has "apps/v1/Deployment") }}
    {{- $isListed = or $isListed (and (last .) (semverCompare (printf ">=%s-0" (last .)) $known.KubeVersion.Version)) }}
    {{- range $known.APIVersions }}
      {{- $times = add $times (eq . $api | ternary 1 0) }}
    {{- end }}
  {{- end }}
  {{- if or $isListed (and (not (last .)) (gt $times 1)) }}true{{ end }}
{{- end }}

{{/* Takes the root. It is empty on a cluster with no DRA, or one older than 1.33. */}}
{{- define "ttfleet.draVersion" -}}
  {{- $found := "" }}
  {{- range $version, $since := dict "v1beta1" "" "v1beta2" "" "v1" "1.34.0" }}
    {{- $api := print "resource.k8s.io/" $version }}
    {{- if and (ne $found "resource.k8s.io/v1") (include "ttfleet.serves" (list $ $api "DeviceClass" $since)) }}
      {{- $found = $api }}
    {{- end }}
  {{- end }}
  {{- semverCompare ">=1.33.0-0" .Capabilities.KubeVersion.Version | ternary $found "" }}
{{- end }}

{{/* Takes the root. It is empty on a cluster with no ValidatingAdmissionPolicy. */}}
{{- define "ttfleet.hasAdmissionPolicies" -}}
  {{- include "ttfleet.serves" (list . "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" "1.30.0") }}
{{- end }}
