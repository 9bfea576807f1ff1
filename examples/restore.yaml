# A new store from the newest backup of another, with five instances whatever that one had.
apiVersion: kiwistore.io/v1alpha1
kind: KiwiStore
metadata:
  name: orders-copy
spec:
  image: registry.example.com/kiwi:0.1.0
  dbInstanceNum: 5
  storage:
    size: 20Gi
  bootstrap:
    restore:
      url: s3://kiwi-backups/orders
      credentialsSecretRef: {name: s3}
