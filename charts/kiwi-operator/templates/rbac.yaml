apiVersion: v1
kind: ServiceAccount
metadata:
  name: kiwi-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kiwi-operator.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kiwi-operator
  labels:
    {{- include "kiwi-operator.labels" . | nindent 4 }}
rules:
  {{- .Files.Get "generated/rules.yaml" | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kiwi-operator
  labels:
    {{- include "kiwi-operator.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kiwi-operator
subjects:
  - kind: ServiceAccount
    name: kiwi-operator
    namespace: {{ .Release.Namespace | quote }}
