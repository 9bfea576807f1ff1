{{- /* Takes the root, a name, a file of rules, and a namespace, or "" for the whole cluster. */}}
{{- define "kiwi-operator.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- range $object := list $kind (printf "%sBinding" $kind) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $object }}
metadata:
  name: {{ $.name }}
  {{- with $.namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "kiwi-operator.labels" $.root | nindent 4 }}
{{- if eq $object $kind }}
rules:
  {{- $.root.Files.Get $.rules | trim | nindent 2 }}
{{- else }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $.name }}
subjects:
  - kind: ServiceAccount
    name: kiwi-operator
    namespace: {{ $.root.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kiwi-operator.metadata" . | nindent 2 }}
{{- range .Values.watchNamespaces | default (list "") }}
{{- include "kiwi-operator.grant" (dict "root" $ "name" "kiwi-operator" "rules" "generated/rules.yaml" "namespace" .) }}
{{- end }}
{{- include "kiwi-operator.grant" (dict "root" . "name" "kiwi-operator-lease" "rules" "generated/lease-rules.yaml" "namespace" .Release.Namespace) }}
