apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: kiwi-operator
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/kiwi-operator.git
    targetRevision: main # better a tag or a commit
    path: charts/kiwi-operator
    helm:
      valuesObject:
        image:
          repository: registry.example.com/kiwi-operator
  destination:
    server: https://kubernetes.default.svc
    namespace: kiwi-system
  syncPolicy:
    automated:
      prune: true
      selfHeal: true
    syncOptions:
      - CreateNamespace=true
