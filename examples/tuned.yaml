# Kiwi's settings, disabled commands, resources and placement.
apiVersion: kiwistore.io/v1alpha1
kind: KiwiStore
metadata:
  name: catalog
spec:
  image: registry.example.com/kiwi:0.1.0
  dbInstanceNum: 4
  storage:
    size: 200Gi
    storageClassName: fast
  config:
    memory: 2GB
    rocksdb-max-background-jobs: 6
    vector-enabled: "no"
  resources:
    requests: {cpu: 2, memory: 8Gi}
    limits: {memory: 8Gi}
  sidecar:
    resources:
      requests: {cpu: 100m, memory: 256Mi}
      limits: {memory: 2Gi}
  router:
    disabledCommands: [FLUSHALL, FLUSHDB, KEYS]
    resources:
      requests: {cpu: 1, memory: 256Mi}
      limits: {memory: 1Gi}
  service:
    labels: {team: catalog}
  podLabels: {team: catalog}
  nodeSelector:
    kubernetes.io/arch: amd64
  tolerations:
    - {key: dedicated, operator: Equal, value: databases, effect: NoSchedule}
