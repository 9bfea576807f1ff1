apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: orders
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/kiwi-operator.git
    targetRevision: main # better a tag or a commit
    path: charts/kiwi-store
    helm:
      valuesObject:
        image: registry.example.com/kiwi:0.1.0
        dbInstanceNum: 3
        storage:
          size: 10Gi
  destination:
    server: https://kubernetes.default.svc
    namespace: shop
  syncPolicy:
    automated:
      prune: true
      selfHeal: true
    syncOptions:
      # A namespace that is made this way is not deleted with the Application.
      - CreateNamespace=true
    retry: # until the operator's Application has installed the CRD
      limit: 10
