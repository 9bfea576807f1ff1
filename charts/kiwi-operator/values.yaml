# Built from the repository's Dockerfile. It is also the sidecar of new pods.
image:
  repository: kiwi-operator
  tag: "" # the default is the chart's appVersion
  pullPolicy: IfNotPresent

# For the operator's pod. A store names its own in spec.imagePullSecrets.
imagePullSecrets: []

# Leave user and group IDs to the cluster, for the operator and for stores. Set it on OpenShift.
platformAssignsUser: false

resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    memory: 512Mi

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
affinity: {}
tolerations: []
