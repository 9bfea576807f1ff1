# The least that a store needs. Build the image from Kiwi's own Dockerfile.
apiVersion: kiwistore.io/v1alpha1
kind: KiwiStore
metadata:
  name: orders
spec:
  image: registry.example.com/kiwi:0.1.0
  dbInstanceNum: 3
  storage:
    size: 10Gi
