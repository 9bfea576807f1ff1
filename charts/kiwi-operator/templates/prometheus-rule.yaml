{{- if (.Values.prometheusRule).enabled }}
{{- $values := .Values.prometheusRule }}
{{- $disabled := $values.disabledAlerts | default list }}
{{- $known := list }}
{{- $groups := list }}
{{- range $group := (.Files.Get "monitoring/alerts.yaml" | fromYaml).groups }}
  {{- $rules := list }}
  {{- range $rule := $group.rules }}
    {{- $known = append $known $rule.alert }}
    {{- /* Prometheus expands labels and annotations as templates of its own. */}}
    {{- range $key, $text := $values.alertLabels }}
      {{- $_ := set $rule.labels $key (replace "{{" `{{"{{"}}` $text) }}
    {{- end }}
    {{- with $values.runbookUrl }}
      {{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" . (lower $rule.alert)) }}
    {{- end }}
    {{- if not (has $rule.alert $disabled) }}
      {{- $rules = append $rules $rule }}
    {{- end }}
  {{- end }}
  {{- if $rules }}
    {{- $groups = append $groups (set $group "rules" $rules) }}
  {{- end }}
{{- end }}
{{- range $disabled }}
  {{- if not (has . $known) }}
    {{- fail (printf "prometheusRule.disabledAlerts: %q is not one of %s" . (join ", " $known)) }}
  {{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: kiwi-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kiwi-operator.labelsWith" (list . $values.labels) | nindent 4 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
