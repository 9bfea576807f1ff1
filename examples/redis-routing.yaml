# Hash tags, and reshards that move only what they must.
apiVersion: kiwistore.io/v1alpha1
kind: KiwiStore
metadata:
  name: sessions
spec:
  image: registry.example.com/kiwi:0.1.0
  dbInstanceNum: 3
  routing: Redis
  storage:
    size: 10Gi
  reshard:
    slots:
      - {first: 0, last: 99, instance: 2}
