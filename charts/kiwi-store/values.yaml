# Every field of a KiwiStore's spec is a value: see `kubectl explain kiwistore.spec`.
# These three have no default:
#
# image: registry.example.com/kiwi:0.1.0
# dbInstanceNum: 3 # cannot be edited; add reshard: {dbInstanceNum: 4}
# storage:
#   size: 10Gi

# The rest are the chart's own.

# The default is the release's name. Another name is another store, with data of its own.
# Under one parent chart, each alias needs a different name.
name: ""

# For the KiwiStore. Its pod takes podLabels and podAnnotations.
labels: {}
annotations: {}

# Lets only these reach the store's pod. Lists hold peers, as in a NetworkPolicy; [] is nobody.
networkPolicy:
  enabled: false
  clientsFrom:
    - podSelector: {} # every pod of the store's namespace
  metricsFrom: []
  operatorNamespace: kiwi-system
