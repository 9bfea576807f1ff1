{{- define "kiwi-store.name" -}}
{{ .Values.name | default .Release.Name }}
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
