# Apply this over store.yaml to move it to 4 instances, once you have approved the plan.
apiVersion: kiwistore.io/v1alpha1
kind: KiwiStore
metadata:
  name: orders
spec:
  image: registry.example.com/kiwi:0.1.0
  dbInstanceNum: 3
  storage:
    size: 10Gi
  reshard:
    dbInstanceNum: 4
    approval: Manual
    # approvedPlan: the value of status.reshard.plan.digest
    rateLimit: 50Mi
    switchWindow:
      start: "02:00"
      end: "04:00"
      timeZone: Europe/Paris
