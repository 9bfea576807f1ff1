# Written by `kiwi-operator generate`. Do not edit.
- apiGroups:
  - kiwistore.io
  resources:
  - kiwistores
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kiwistore.io
  resources:
  - kiwistores/status
  verbs:
  - patch
- apiGroups:
  - ''
  resources:
  - configmaps
  - persistentvolumeclaims
  - secrets
  - services
  verbs:
  - get
  - list
  - watch
  - create
  - patch
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
  - create
- apiGroups:
  - ''
  resources:
  - resourcequotas
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - persistentvolumes
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - list
  - create
- apiGroups:
  - apps
  resources:
  - statefulsets
  verbs:
  - get
  - list
  - watch
  - create
  - patch
