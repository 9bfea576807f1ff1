apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: kiwi-operator
  namespace: flux-system
spec:
  interval: 1h
  url: https://git.example.com/kiwi-operator.git
  ref:
    branch: main # better a tag or a commit
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: kiwi-operator
  namespace: flux-system
spec:
  interval: 10m
  releaseName: kiwi-operator
  targetNamespace: kiwi-system
  storageNamespace: kiwi-system
  chart:
    spec:
      chart: charts/kiwi-operator
      sourceRef:
        kind: GitRepository
        name: kiwi-operator
  install:
    createNamespace: true
  driftDetection:
    mode: enabled
  values:
    image:
      repository: registry.example.com/kiwi-operator
