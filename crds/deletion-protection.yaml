# Written by `kiwi-operator generate`. Do not edit.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: deletion-protection.kiwistore.io
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - kiwistore.io
      apiVersions:
      - '*'
      operations:
      - DELETE
      resources:
      - kiwistores
  validations:
  - expression: '!oldObject.spec.deletionProtection || namespaceObject.status.phase == ''Terminating'''
    message: this store has spec.deletionProtection. To change dbInstanceNum or routing, use spec.reshard,
      and do not force the apply. To delete the store, first set spec.deletionProtection to false; its
      claim is kept.
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: deletion-protection.kiwistore.io
spec:
  policyName: deletion-protection.kiwistore.io
  validationActions:
  - Deny
