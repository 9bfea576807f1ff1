# Written by `kiwi-operator generate`. Do not edit.
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - kiwi-operator
  resources:
  - leases
  verbs:
  - get
  - patch
