{{/* A Deployment's selector cannot be changed, so nothing here may vary with a version. */}}
{{- define "kiwi-operator.selector" -}}
app.kubernetes.io/name: kiwi-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "kiwi-operator.labels" -}}
{{ include "kiwi-operator.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "kiwi-operator.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}
