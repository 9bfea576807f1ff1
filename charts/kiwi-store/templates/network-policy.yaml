{{- $name := include "kiwi-store.name" . }}
{{- $policy := .Values.networkPolicy | default dict }}
{{- /*
Helm never removes what is marked to be kept. So a policy that is turned off is first emptied and
loses its mark, and the next upgrade removes it.
*/}}
{{- $isLeftOver := false }}
{{- if and .Release.IsUpgrade (not $policy.enabled) }}
  {{- $found := lookup "networking.k8s.io/v1" "NetworkPolicy" .Release.Namespace (printf "%s-kiwi" $name) }}
  {{- $marks := dig "metadata" "annotations" dict $found }}
  {{- $isLeftOver = and (hasKey $marks "helm.sh/resource-policy") (eq (get $marks "meta.helm.sh/release-name") .Release.Name) }}
{{- end }}
{{- if or $policy.enabled $isLeftOver }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ printf "%s-kiwi" $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kiwi-store.labels" . | nindent 4 }}
  {{- with and $policy.enabled (include "kiwi-store.keep" .) }}
  annotations:
    {{- . | nindent 4 }}
  {{- end }}
spec:
  policyTypes: [Ingress]
  podSelector:
    matchLabels:
      app.kubernetes.io/managed-by: kiwi-operator
      {{- /* No store has an empty name. */}}
      kiwistore.io/store: {{ ternary "" $name $isLeftOver | quote }}
  {{- if $policy.enabled }}
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ toJson $policy.operatorNamespace }}
          podSelector:
            matchLabels:
              app.kubernetes.io/name: kiwi-operator
      ports:
        - {protocol: TCP, port: 9379}
    {{- range $port, $peers := dict "6379" $policy.clientsFrom "9380" $policy.metricsFrom }}
    {{- /* A rule with no peers would let in everybody. */}}
    {{- if $peers }}
    - from: {{ toJson $peers }}
      ports:
        - {protocol: TCP, port: {{ $port }}}
    {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
