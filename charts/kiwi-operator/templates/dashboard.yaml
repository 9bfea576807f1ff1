{{- if (.Values.dashboard).enabled }}
{{- $labels := merge dict (.Values.dashboard.labels | default dict) (dict "grafana_dashboard" "1") }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: kiwi-dashboard
  namespace: {{ .Values.dashboard.namespace | default .Release.Namespace | quote }}
  labels:
    {{- include "kiwi-operator.labelsWith" (list . $labels) | nindent 4 }}
  {{- with .Values.dashboard.annotations }}
  annotations:
    {{- include "kiwi-operator.fields" . | nindent 4 }}
  {{- end }}
data:
  kiwi.json: |
    {{- .Files.Get "monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}
