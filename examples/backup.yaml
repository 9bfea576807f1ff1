# A nightly backup to S3. The Secret has AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and
# AWS_ENDPOINT_URL for a server other than Amazon's.
apiVersion: kiwistore.io/v1alpha1
kind: KiwiStore
metadata:
  name: orders
spec:
  image: registry.example.com/kiwi:0.1.0
  dbInstanceNum: 3
  storage:
    size: 10Gi
  backup:
    url: s3://kiwi-backups/orders
    credentialsSecretRef: {name: s3}
    schedule: "30 2 * * *"
    timeZone: Europe/Paris
    retention: {daily: 7, weekly: 4}
