apiVersion: v2
name: kiwi-store
description: One KiwiStore, for a cluster that runs kiwi-operator
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
keywords: [kiwi, redis, rocksdb]
