# `helm upgrade --reuse-values` does not read this file. So a value that is added here must mean
# the same when it is absent.

# Built from the repository's Dockerfile. It is also the sidecar of new pods.
image:
  repository: kiwi-operator
  tag: "" # in quotes; the default is the chart's appVersion
  digest: "" # such as sha256:...; it overrules the tag
  pullPolicy: IfNotPresent

# For the operator's pod. A store names its own in spec.imagePullSecrets.
imagePullSecrets: []

# One replica holds a Lease and works. The others stand by.
replicas: 1

# Watch only these, with a Role in each and no ClusterRole. They must exist. The default is all.
watchNamespaces: []

# After an upgrade, restart the stores that have an older sidecar, one at a time.
rollSidecars: false

# Install the CRD and its admission policies. Turn it off if somebody else applies crds/.
installDefinitions: true

# Add KiwiStores to the cluster's view, edit and admin roles.
userRoles: false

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
# kubernetes.io/os: linux and kubernetes.io/arch: amd64 are added, unless you select by that label.
nodeSelector: {}
affinity: {}
tolerations: []
topologySpreadConstraints: []

# For the operator's pod: out to the API server, DNS and stores' sidecars, and in from metricsFrom.
networkPolicy:
  enabled: false
  apiServerPorts: [] # the default is 443 and 6443
  metricsFrom: [] # peers, as in a NetworkPolicy; the default is nobody

# For the operator and for every store. These need prometheus-operator's CRDs.
podMonitors:
  enabled: false
  labels: {} # what your Prometheus selects by, such as release: kube-prometheus-stack
  interval: "" # such as 30s; the default is that of Prometheus

prometheusRule:
  enabled: false
  labels: {}
  alertLabels: {} # added to each alert, for routing
  disabledAlerts: []
  runbookUrl: "" # where you publish docs/monitoring.md; each alert then links to its section

# A ConfigMap for Grafana's dashboard sidecar, with the label grafana_dashboard: "1".
dashboard:
  enabled: false
  namespace: "" # the default is the release's
  labels: {}
  annotations: {}
