{{- if (.Values.podMonitors).enabled }}
{{- $labels := include "kiwi-operator.labelsWith" (list . .Values.podMonitors.labels) }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: kiwi-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "kiwi-operator.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      {{- with .Values.podMonitors.interval }}
      interval: {{ toJson . }}
      {{- end }}
      # A series about a store keeps the store's namespace.
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: kiwi-operator}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: kiwi-stores
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  namespaceSelector:
    {{- with .Values.watchNamespaces }}
    matchNames: {{ toJson . }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    {{- include "kiwi-operator.storeSelector" . | nindent 4 }}
  podMetricsEndpoints:
    - port: metrics
      {{- with .Values.podMonitors.interval }}
      interval: {{ toJson . }}
      {{- end }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: kiwistore}
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_kiwistore_io_store]
          targetLabel: store
        # Not the pod's address, so that a series goes on when the pod is replaced.
        - action: replace
          sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_name]
          separator: /
          targetLabel: instance
{{- end }}
