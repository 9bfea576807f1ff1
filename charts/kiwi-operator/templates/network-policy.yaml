{{- if (.Values.networkPolicy).enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kiwi-operator.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "kiwi-operator.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- /* A rule with no peers would let in everybody. The kubelet's probes need no rule. */}}
  {{- with .Values.networkPolicy.metricsFrom }}
  ingress:
    - from: {{ toJson . }}
      ports:
        - {protocol: TCP, port: 8081}
  {{- end }}
  egress:
    # The API server and DNS, which no selector finds on every cluster.
    - ports:
        {{- range .Values.networkPolicy.apiServerPorts | default (list 443 6443) }}
        - {protocol: TCP, port: {{ int . }}}
        {{- end }}
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
    - to:
        - podSelector:
            {{- include "kiwi-operator.storeSelector" . | nindent 12 }}
          {{- with .Values.watchNamespaces }}
          namespaceSelector:
            matchExpressions:
              - key: kubernetes.io/metadata.name
                operator: In
                values: {{ toJson . }}
          {{- else }}
          namespaceSelector: {}
          {{- end }}
      ports:
        - {protocol: TCP, port: 9379}
{{- end }}
