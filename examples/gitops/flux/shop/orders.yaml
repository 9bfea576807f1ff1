apiVersion: v1
kind: Namespace
metadata:
  name: shop
  annotations:
    # Deleting a namespace deletes its claims, whatever the stores' protection.
    kustomize.toolkit.fluxcd.io/prune: disabled
---
apiVersion: kiwistore.io/v1alpha1
kind: KiwiStore
metadata:
  name: orders
  namespace: shop
spec:
  image: registry.example.com/kiwi:0.1.0
  dbInstanceNum: 3
  storage:
    size: 10Gi
