{{/* A Deployment's selector cannot be changed, so nothing here may vary with a version. */}}
{{- define "kiwi-operator.selector" -}}
app.kubernetes.io/name: kiwi-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "kiwi-operator.labels" -}}
{{ include "kiwi-operator.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes the root and the user's labels, which cannot replace ours. */}}
{{- define "kiwi-operator.labelsWith" -}}
{{- $ours := include "kiwi-operator.labels" (first .) | fromYaml -}}
{{ merge $ours (last . | default dict) | include "kiwi-operator.fields" }}
{{- end }}

{{/*
A map's entries, one on a line. JSON keeps any text as it is, where toYaml can lose a final line
break. A null is how Helm's users remove a key.
*/}}
{{- define "kiwi-operator.fields" -}}
{{- $lines := list }}
{{- range $key, $value := . }}
{{- if not (kindIs "invalid" $value) }}
{{- $lines = append $lines (printf "%s: %s" (toJson $key) (toJson $value)) }}
{{- end }}
{{- end }}
{{- join "\n" $lines }}
{{- end }}

{{- define "kiwi-operator.metadata" -}}
name: kiwi-operator
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "kiwi-operator.labels" . | nindent 2 }}
{{- end }}

{{/* The pods of every store. */}}
{{- define "kiwi-operator.storeSelector" -}}
matchLabels:
  app.kubernetes.io/managed-by: kiwi-operator
matchExpressions:
  - key: kiwistore.io/store
    operator: Exists
{{- end }}

{{- define "kiwi-operator.image" -}}
{{- $tag := .Values.image.tag }}
{{- /*
A number from --set is an exact int64. One from a file is a float whose spelling is lost, and so is
one from a release's stored values. That is trusted only if the operator already has this tag.
*/}}
{{- if kindIs "float64" $tag }}
  {{- $tag = int64 $tag }}
  {{- $deployed := lookup "apps/v1" "Deployment" .Release.Namespace "kiwi-operator" }}
  {{- $containers := dig "spec" "template" "spec" "containers" list $deployed }}
  {{- if not (regexMatch (printf `"image":"[^"]*:%d[@"]` $tag) (toJson $containers)) }}
    {{- fail "image.tag is a number, whose spelling is lost: YAML reads 0123456 as 42798. Put the tag in quotes, or give it with --set-string." }}
  {{- end }}
{{- end }}
{{- $tag = ternary "" (toString $tag) (kindIs "invalid" $tag) | default .Chart.AppVersion }}
{{- .Values.image.repository }}:{{ $tag }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "kiwi-operator.replicas" -}}
{{ dig "replicas" 1 .Values.AsMap | int }}
{{- end }}
