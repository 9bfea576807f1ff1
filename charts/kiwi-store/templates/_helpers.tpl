{{- define "kiwi-store.name" -}}
{{ .Values.name | default .Release.Name }}
{{- end }}

{{/*
Two copies of this chart under one parent have the same default name, and Helm would merge their
stores. A default that had the alias in it would give a store that exists a new, empty successor.
.Release is the only map that all the charts of a release share.
*/}}
{{- define "kiwi-store.claimName" -}}
{{- $name := include "kiwi-store.name" . }}
{{- $key := printf "kiwistore.io/%s" $name }}
{{- $chart := dir .Template.BasePath }}
{{- $first := get .Release $key | default $chart }}
{{- if ne $first $chart }}
  {{- fail (printf "%s and %s would both make the store %q. Set another name in the values of one. If that store exists, its data stays with the one that keeps the name." $first $chart $name) }}
{{- end }}
{{- $_ := set .Release $key $chart }}
{{- end }}

{{- define "kiwi-store.labels" -}}
app.kubernetes.io/name: kiwi-store
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/*
The API server refuses to delete a protected store. Without this annotation an uninstall would
fail halfway, with the store still there and its NetworkPolicy gone.
*/}}
{{- define "kiwi-store.keep" -}}
{{- if ne (toJson .Values.deletionProtection) "false" -}}
helm.sh/resource-policy: keep
{{- end }}
{{- end }}

{{/* Changes the map that it is given. A null is how Helm's users remove a key. */}}
{{- define "kiwi-store.dropNulls" -}}
{{- range $key, $value := . }}
  {{- if kindIs "invalid" $value }}
    {{- $_ := unset $ $key }}
  {{- else if kindIs "map" $value }}
    {{- include "kiwi-store.dropNulls" $value }}
  {{- end }}
{{- end }}
{{- end }}
