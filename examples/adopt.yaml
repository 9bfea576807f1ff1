# Takes over the data of a plain Kiwi. Stop that Kiwi first.
apiVersion: kiwistore.io/v1alpha1
kind: KiwiStore
metadata:
  name: sessions
spec:
  image: registry.example.com/kiwi:0.1.0
  dbInstanceNum: 3 # the db-instance-num that it ran with
  storage:
    existingClaim: old-kiwi-data
  bootstrap:
    adopt:
      path: kiwi_data/db # its data-dir, from the claim's root
  auth:
    passwordSecretRef:
      name: old-kiwi-password
      key: password
