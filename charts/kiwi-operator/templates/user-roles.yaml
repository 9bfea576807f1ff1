{{- if .Values.userRoles }}
{{- $verbs := dict "view" (list "get" "list" "watch") "edit" (list "create" "update" "patch" "delete") }}
{{- /* Kubernetes adds view to edit, and edit to admin. Status stays the operator's. */}}
{{- range $role, $allowed := $verbs }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kiwistore-{{ $role }}
  labels:
    {{- include "kiwi-operator.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [kiwistore.io]
    resources: [kiwistores]
    verbs: {{ toJson $allowed }}
{{- end }}
{{- end }}
