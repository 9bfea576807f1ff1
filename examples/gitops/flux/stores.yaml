# Applies a folder like shop/ from your own repository.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: shop
  namespace: flux-system
spec:
  interval: 10m
  retryInterval: 1m # until the operator's release has installed the CRD
  sourceRef:
    kind: GitRepository
    name: flux-system
  path: ./shop
  prune: true
  wait: true
  timeout: 5m # for a start; a reshard is not waited for
