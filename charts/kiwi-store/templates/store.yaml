{{- include "kiwi-store.claimName" . }}
{{- $values := deepCopy .Values.AsMap }}
{{- include "kiwi-store.dropNulls" $values }}
{{- $labels := merge (include "kiwi-store.labels" . | fromYaml) ($values.labels | default dict) }}
{{- $annotations := merge (include "kiwi-store.keep" . | fromYaml) ($values.annotations | default dict) }}
{{- /* JSON keeps any text as it is, where toYaml can lose a final line break. */ -}}
apiVersion: kiwistore.io/v1alpha1
kind: KiwiStore
metadata:
  name: {{ include "kiwi-store.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
  {{- with $annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- range $field, $value := omit $values "name" "labels" "annotations" "networkPolicy" "global" "enabled" }}
  {{ $field }}: {{ toJson $value }}
  {{- end }}
