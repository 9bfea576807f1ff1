apiVersion: v2
name: kiwi-operator
description: Runs Kiwi on Kubernetes, refuses unsafe starts, and reshards it online
type: application
version: 0.3.0
appVersion: 0.3.0
# ValidatingAdmissionPolicy is stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [kiwi, redis, rocksdb, operator]
