# Written by `kiwi-operator generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: kiwistores.kiwistore.io
spec:
  group: kiwistore.io
  names:
    kind: KiwiStore
    plural: kiwistores
    shortNames:
    - kiwi
    singular: kiwistore
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      priority: 0
      type: string
    - jsonPath: .status.manifest.dbInstanceNum
      name: Instances
      priority: 0
      type: integer
    - jsonPath: .status.phase
      name: Phase
      priority: 0
      type: string
    - jsonPath: .status.reshard.progress
      name: Progress
      priority: 0
      type: string
    - jsonPath: .status.conditions[?(@.type=="Reconciling")].reason
      name: Reason
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    - jsonPath: .status.reshard.plan.target.dbInstanceNum
      name: Target
      priority: 1
      type: integer
    - jsonPath: .status.manifest.routing
      name: Routing
      priority: 1
      type: string
    - jsonPath: .status.endpoint
      name: Endpoint
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Kiwi server and its volume. The volume is checked before every start.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The store as it should be.
            properties:
              affinity:
                description: As in a pod.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              auth:
                description: How clients log in. By default a password is generated.
                properties:
                  passwordSecretRef:
                    description: One key of a Secret in the store's namespace.
                    properties:
                      key:
                        default: password
                        type: string
                      name:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                type: object
              bootstrap:
                description: Where the first data comes from. It acts only on a store that has never had
                  data.
                properties:
                  adopt:
                    description: Take over a plain Kiwi data directory that is already on the claim.
                    properties:
                      path:
                        description: Kiwi's data-dir, relative to the claim's root.
                        maxLength: 1024
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: must be relative to the claim's root and stay inside it, such as kiwi_data/db
                          rule: '!self.matches(''^/|(^|/)[.][.](/|$)'')'
                    required:
                    - path
                    type: object
                type: object
              config:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  x-kubernetes-int-or-string: true
                description: Kiwi settings. Quote "yes" and "no". memory, redis-compatible-mode, rocksdb-compression-type,
                  rocksdb-enable-pipelined-write, rocksdb-level-compaction-dynamic-level-bytes, rocksdb-level0-file-num-compaction-trigger,
                  rocksdb-level0-slowdown-writes-trigger, rocksdb-level0-stop-writes-trigger, rocksdb-max-background-jobs,
                  rocksdb-max-open-files, rocksdb-max-subcompactions, rocksdb-max-write-buffer-number,
                  rocksdb-min-write-buffer-number-to-merge, rocksdb-periodic-second, rocksdb-target-file-size-base,
                  rocksdb-ttl-second, rocksdb-write-buffer-size, runtime-batch-size, runtime-channel-buffer-size,
                  runtime-network-threads, runtime-storage-threads, share-block-cache, small-compaction-duration-threshold,
                  small-compaction-threshold, timeout, vector-enabled, vector-flat-cancel-check-interval,
                  vector-flat-query-timeout-ms, vector-flat-scan-max-bytes, vector-flat-scan-max-entries,
                  vector-max-concurrent-flat-queries, vector-max-dimension, vector-max-element-bytes,
                  vector-max-k, vector-max-vector-bytes.
                maxProperties: 64
                type: object
                x-kubernetes-validations:
                - messageExpression: '''%s is not a Kiwi setting that a store may set; kubectl explain
                    kiwistore.spec.config lists them''.format([self.filter(key, !(key in ["memory", "redis-compatible-mode",
                    "rocksdb-compression-type", "rocksdb-enable-pipelined-write", "rocksdb-level-compaction-dynamic-level-bytes",
                    "rocksdb-level0-file-num-compaction-trigger", "rocksdb-level0-slowdown-writes-trigger",
                    "rocksdb-level0-stop-writes-trigger", "rocksdb-max-background-jobs", "rocksdb-max-open-files",
                    "rocksdb-max-subcompactions", "rocksdb-max-write-buffer-number", "rocksdb-min-write-buffer-number-to-merge",
                    "rocksdb-periodic-second", "rocksdb-target-file-size-base", "rocksdb-ttl-second",
                    "rocksdb-write-buffer-size", "runtime-batch-size", "runtime-channel-buffer-size",
                    "runtime-network-threads", "runtime-storage-threads", "share-block-cache", "small-compaction-duration-threshold",
                    "small-compaction-threshold", "timeout", "vector-enabled", "vector-flat-cancel-check-interval",
                    "vector-flat-query-timeout-ms", "vector-flat-scan-max-bytes", "vector-flat-scan-max-entries",
                    "vector-max-concurrent-flat-queries", "vector-max-dimension", "vector-max-element-bytes",
                    "vector-max-k", "vector-max-vector-bytes"]))[0]])'
                  rule: self.all(key, key in ["memory", "redis-compatible-mode", "rocksdb-compression-type",
                    "rocksdb-enable-pipelined-write", "rocksdb-level-compaction-dynamic-level-bytes",
                    "rocksdb-level0-file-num-compaction-trigger", "rocksdb-level0-slowdown-writes-trigger",
                    "rocksdb-level0-stop-writes-trigger", "rocksdb-max-background-jobs", "rocksdb-max-open-files",
                    "rocksdb-max-subcompactions", "rocksdb-max-write-buffer-number", "rocksdb-min-write-buffer-number-to-merge",
                    "rocksdb-periodic-second", "rocksdb-target-file-size-base", "rocksdb-ttl-second",
                    "rocksdb-write-buffer-size", "runtime-batch-size", "runtime-channel-buffer-size",
                    "runtime-network-threads", "runtime-storage-threads", "share-block-cache", "small-compaction-duration-threshold",
                    "small-compaction-threshold", "timeout", "vector-enabled", "vector-flat-cancel-check-interval",
                    "vector-flat-query-timeout-ms", "vector-flat-scan-max-bytes", "vector-flat-scan-max-entries",
                    "vector-max-concurrent-flat-queries", "vector-max-dimension", "vector-max-element-bytes",
                    "vector-max-k", "vector-max-vector-bytes"])
              dbInstanceNum:
                description: How many RocksDB instances Kiwi spreads keys over; not replicas. Change it
                  with reshard.
                maximum: 256
                minimum: 1
                type: integer
              deletionProtection:
                default: true
                description: Refuse to delete this resource, because a forced apply answers a refused
                  edit that way.
                type: boolean
              image:
                description: Any image with kiwi on its PATH and a POSIX sh.
                maxLength: 1024
                pattern: ^\S+$
                type: string
              imagePullPolicy:
                enum:
                - Always
                - IfNotPresent
                - Never
                type: string
              imagePullSecrets:
                items:
                  properties:
                    name:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  type: object
                type: array
              nodeSelector:
                additionalProperties:
                  type: string
                type: object
              paused:
                default: false
                description: Change nothing, and only report. A reshard in progress goes on.
                type: boolean
              podAnnotations:
                additionalProperties:
                  type: string
                type: object
              podLabels:
                additionalProperties:
                  type: string
                type: object
                x-kubernetes-validations:
                - message: 'the operator sets kiwistore.io/store and app.kubernetes.io/managed-by: remove
                    them'
                  rule: '!(''kiwistore.io/store'' in self) && !(''app.kubernetes.io/managed-by'' in self)'
              podSecurityContext:
                description: A pod's securityContext, laid over defaults that pass the restricted level.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              priorityClassName:
                maxLength: 253
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
              reshard:
                description: The only way to change the topology. Removing it aborts a reshard that has
                  not committed.
                properties:
                  approval:
                    default: Automatic
                    description: Manual waits for approvedPlan. So does any plan that changes what commands
                      do.
                    enum:
                    - Automatic
                    - Manual
                    type: string
                  approvedPlan:
                    description: The digest in status.reshard.plan, to approve that plan.
                    type: string
                  dbInstanceNum:
                    description: The count to move to. The default is spec.dbInstanceNum.
                    maximum: 256
                    minimum: 1
                    type: integer
                  rateLimit:
                    description: Bytes of rows to copy each second, such as 50Mi. The default is no limit.
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: must be a number and a unit with no B, such as 512Mi, 10Gi or 1T
                      rule: self.matches('^([1-9][0-9]*([.][0-9]+)?|0[.][1-9][0-9]*)([KMGTP]i|[kMGTP])$')
                  routing:
                    description: The routing to move to. The default is spec.routing.
                    enum:
                    - Kiwi
                    - Redis
                    type: string
                  slots:
                    description: Under Redis routing, slots to place. With no change of count, only these
                      move.
                    items:
                      description: Slots to put on one instance. They stay there through later reshards.
                      properties:
                        first:
                          maximum: 16383
                          minimum: 0
                          type: integer
                        instance:
                          description: Counted from 0. Leave it out to let later reshards move these slots
                            again.
                          maximum: 255
                          minimum: 0
                          type: integer
                        last:
                          description: The default is first.
                          maximum: 16383
                          minimum: 0
                          type: integer
                      required:
                      - first
                      type: object
                      x-kubernetes-validations:
                      - message: last is below first
                        rule: '!has(self.last) || self.first <= self.last'
                    maxItems: 1024
                    type: array
                  switchWindow:
                    description: A daily span in which the engine may be restarted for the switch. It
                      may cross midnight.
                    properties:
                      end:
                        description: Such as "04:30".
                        maxLength: 16
                        type: string
                        x-kubernetes-validations:
                        - message: must be from "00:00" to "23:59", with two digits for the hour
                          rule: self.matches('^([01][0-9]|2[0-3]):[0-5][0-9]$')
                      start:
                        description: Such as "02:00".
                        maxLength: 16
                        type: string
                        x-kubernetes-validations:
                        - message: must be from "00:00" to "23:59", with two digits for the hour
                          rule: self.matches('^([01][0-9]|2[0-3]):[0-5][0-9]$')
                      timeZone:
                        default: UTC
                        description: Such as Europe/Paris.
                        type: string
                    required:
                    - start
                    - end
                    type: object
                    x-kubernetes-validations:
                    - message: start and end must differ; to switch at any time, remove switchWindow
                      rule: self.start != self.end
                type: object
                x-kubernetes-validations:
                - message: 'give the target: dbInstanceNum, routing or slots'
                  rule: has(self.dbInstanceNum) || has(self.routing) || size(self.?slots.orValue([]))
                    > 0
              resources:
                description: For the Kiwi container.
                properties:
                  limits:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^[0-9.]+([KMGTPE]i|[numkMGTPE]|[eE][0-9]+)?$
                      x-kubernetes-int-or-string: true
                    type: object
                  requests:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^[0-9.]+([KMGTPE]i|[numkMGTPE]|[eE][0-9]+)?$
                      x-kubernetes-int-or-string: true
                    type: object
                type: object
              routing:
                default: Kiwi
                description: How a key finds its instance. Redis adds hash tags, and reshards that fail
                  no request.
                enum:
                - Kiwi
                - Redis
                type: string
              service:
                description: The Service that clients connect to.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    type: object
                    x-kubernetes-validations:
                    - message: 'the operator sets kiwistore.io/store and app.kubernetes.io/managed-by:
                        remove them'
                      rule: '!(''kiwistore.io/store'' in self) && !(''app.kubernetes.io/managed-by'' in
                        self)'
                  loadBalancerSourceRanges:
                    items:
                      type: string
                    type: array
                  type:
                    default: ClusterIP
                    enum:
                    - ClusterIP
                    - NodePort
                    - LoadBalancer
                    type: string
                type: object
              serviceAccountName:
                maxLength: 253
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
              sidecar:
                description: The container that checks the volume and moves data.
                properties:
                  image:
                    description: The default is the operator's choice when the pod's settings were last
                      edited.
                    maxLength: 1024
                    pattern: ^\S+$
                    type: string
                  imagePullPolicy:
                    enum:
                    - Always
                    - IfNotPresent
                    - Never
                    type: string
                  resources:
                    description: A container's requests and limits.
                    properties:
                      limits:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^[0-9.]+([KMGTPE]i|[numkMGTPE]|[eE][0-9]+)?$
                          x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^[0-9.]+([KMGTPE]i|[numkMGTPE]|[eE][0-9]+)?$
                          x-kubernetes-int-or-string: true
                        type: object
                    type: object
                type: object
              stopped:
                default: false
                description: Stop the engine, and keep the pod so that the volume can be inspected.
                type: boolean
              storage:
                description: The volume. Its claim is kept when the store is deleted.
                properties:
                  existingClaim:
                    description: Use this claim and create none. It is changed only to grow it to size,
                      if that is given.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  size:
                    description: Such as 10Gi. It only grows. A reshard needs room for a second copy of
                      the data.
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: must be a number and a unit with no B, such as 512Mi, 10Gi or 1T
                      rule: self.matches('^([1-9][0-9]*([.][0-9]+)?|0[.][1-9][0-9]*)([KMGTP]i|[kMGTP])$')
                  storageClassName:
                    description: The class of the claim that the operator creates. The default is the
                      cluster's.
                    maxLength: 253
                    type: string
                type: object
                x-kubernetes-validations:
                - message: give a size, or name an existingClaim
                  rule: has(self.size) || has(self.existingClaim)
                - message: 'an existingClaim has its own storage class: remove storageClassName'
                  rule: '!has(self.storageClassName) || !has(self.existingClaim)'
              tolerations:
                description: As in a pod.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              topologySpreadConstraints:
                description: As in a pod.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
            required:
            - image
            - dbInstanceNum
            - storage
            type: object
          status:
            default: {}
            description: A copy of what the pod and its volume report.
            properties:
              claimSize:
                description: The size that the claim asks for, or 0 if there is no claim.
                type: string
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    type:
                      enum:
                      - Ready
                      - Reconciling
                      - Stalled
                      - Resharding
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  - observedGeneration
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              connectionSecret:
                description: The Secret with the password and the URL.
                type: string
              endpoint:
                type: string
              instances:
                description: By number.
                items:
                  properties:
                    diskBytes:
                      description: To two digits.
                      type: integer
                    pinnedSlots:
                      type: integer
                    ranges:
                      description: Its slots under Redis routing, up to 512 ranges for the whole store.
                      items:
                        type: string
                      type: array
                    slots:
                      type: integer
                  required:
                  - slots
                  - pinnedSlots
                  - ranges
                  type: object
                type: array
              lastReshard:
                description: How the last reshard ended.
                properties:
                  cause:
                    properties:
                      expected:
                        type: string
                      found:
                        type: string
                      nextStep:
                        type: string
                      reason:
                        type: string
                    required:
                    - reason
                    - expected
                    - found
                    - nextStep
                    type: object
                  endedAt:
                    format: date-time
                    type: string
                  pauseSeconds:
                    description: How long the engine was stopped for the switch.
                    type: number
                  result:
                    enum:
                    - Finished
                    - Aborted
                    - Failed
                    type: string
                  source:
                    properties:
                      dbInstanceNum:
                        type: integer
                      routing:
                        enum:
                        - Kiwi
                        - Redis
                        type: string
                    required:
                    - dbInstanceNum
                    - routing
                    type: object
                  startedAt:
                    format: date-time
                    type: string
                  target:
                    properties:
                      dbInstanceNum:
                        type: integer
                      routing:
                        enum:
                        - Kiwi
                        - Redis
                        type: string
                    required:
                    - dbInstanceNum
                    - routing
                    type: object
                required:
                - source
                - target
                - result
                - startedAt
                - endedAt
                type: object
              manifest:
                description: The manifest on the disk, also when the volume is refused.
                properties:
                  dbInstanceNum:
                    type: integer
                  hashtagRuleVersion:
                    type: integer
                  routing:
                    enum:
                    - Kiwi
                    - Redis
                    type: string
                  slotCount:
                    type: integer
                  slotHashAlgorithm:
                    type: string
                  slotHashVersion:
                    type: integer
                  slotMapVersion:
                    type: integer
                  slotToInstanceChecksum:
                    type: string
                required:
                - dbInstanceNum
                - routing
                type: object
              observedGeneration:
                default: -1
                type: integer
              phase:
                enum:
                - Refused
                - Stable
                - Preparing
                - Copying
                - CatchingUp
                - Switching
                - Cleaning
                type: string
              reshard:
                description: The reshard in progress.
                properties:
                  bytesPerSecond:
                    type: integer
                  committed:
                    description: Once true, removing spec.reshard no longer aborts.
                    type: boolean
                  lagBytes:
                    description: Writes that the new instances have yet to catch up with.
                    type: integer
                  percent:
                    type: integer
                  plan:
                    properties:
                      behaviourChanges:
                        items:
                          type: string
                        type: array
                      copiedBytes:
                        type: integer
                      digest:
                        description: Put this in spec.reshard.approvedPlan to approve the plan.
                        type: string
                      diskBytesNeeded:
                        type: integer
                      estimatedSeconds:
                        type: number
                      memoryBytesNeeded:
                        type: integer
                      movingBytes:
                        type: integer
                      movingSlots:
                        type: integer
                      source:
                        properties:
                          dbInstanceNum:
                            type: integer
                          routing:
                            enum:
                            - Kiwi
                            - Redis
                            type: string
                        required:
                        - dbInstanceNum
                        - routing
                        type: object
                      target:
                        properties:
                          dbInstanceNum:
                            type: integer
                          routing:
                            enum:
                            - Kiwi
                            - Redis
                            type: string
                        required:
                        - dbInstanceNum
                        - routing
                        type: object
                    required:
                    - source
                    - target
                    - digest
                    - movingSlots
                    - movingBytes
                    - copiedBytes
                    - diskBytesNeeded
                    - memoryBytesNeeded
                    - estimatedSeconds
                    - behaviourChanges
                    type: object
                  progress:
                    description: The percentage as text, for kubectl get.
                    type: string
                  rowsCopied:
                    type: integer
                  secondsLeft:
                    type: integer
                  step:
                    type: string
                  waitingFor:
                    properties:
                      expected:
                        type: string
                      found:
                        type: string
                      nextStep:
                        type: string
                      reason:
                        type: string
                    required:
                    - reason
                    - expected
                    - found
                    - nextStep
                    type: object
                required:
                - plan
                - committed
                - percent
                - progress
                - step
                - rowsCopied
                type: object
              storeId:
                description: Set once the store has had data.
                type: string
              warnings:
                items:
                  properties:
                    expected:
                      type: string
                    found:
                      type: string
                    nextStep:
                      type: string
                    reason:
                      type: string
                  required:
                  - reason
                  - expected
                  - found
                  - nextStep
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: metadata.name must have at most 52 characters, start with a letter and have no dots,
            because it also names a Service and a StatefulSet
          rule: self.metadata.name.size() <= 52 && self.metadata.name.matches('^[a-z][-a-z0-9]*$')
        - fieldPath: .spec.dbInstanceNum
          messageExpression: '''cannot change dbInstanceNum from %d to %d: stored keys would become unreachable.
            Use spec.reshard to move the data: keep dbInstanceNum: %d and add reshard: {dbInstanceNum:
            %d}. The only edit allowed is to the value in status.manifest.dbInstanceNum''.format([oldSelf.spec.dbInstanceNum,
            self.spec.dbInstanceNum, oldSelf.spec.dbInstanceNum, self.spec.dbInstanceNum])'
          rule: 'self.spec.dbInstanceNum == oldSelf.spec.dbInstanceNum || (oldSelf.?status.?manifest.hasValue()
            ? self.spec.dbInstanceNum == oldSelf.status.manifest.dbInstanceNum : oldSelf.?status.?phase.orValue('''')
            == ''Refused'' && !oldSelf.?status.?storeId.hasValue())'
        - fieldPath: .spec.routing
          messageExpression: '''cannot change routing from %s to %s: stored keys would become unreachable.
            Use spec.reshard to move the data: keep routing: %s and add reshard: {routing: %s}. The only
            edit allowed is to the value in status.manifest.routing''.format([oldSelf.spec.routing, self.spec.routing,
            oldSelf.spec.routing, self.spec.routing])'
          rule: 'self.spec.routing == oldSelf.spec.routing || (oldSelf.?status.?manifest.hasValue() ?
            self.spec.routing == oldSelf.status.manifest.routing : oldSelf.?status.?phase.orValue('''')
            == ''Refused'' && !oldSelf.?status.?storeId.hasValue())'
        - fieldPath: .spec.storage.size
          messageExpression: '''cannot shrink the volume from %s to %s: the size only grows''.format([oldSelf.spec.storage.size,
            self.spec.storage.size])'
          rule: '!has(self.spec.storage.size) || !has(oldSelf.spec.storage.size) || !isQuantity(self.spec.storage.size)
            || [oldSelf.spec.storage.size, oldSelf.?status.?claimSize.orValue(oldSelf.spec.storage.size)].exists(least,
            !quantity(self.spec.storage.size).isLessThan(quantity(least)))'
        - fieldPath: .spec.storage.existingClaim
          message: 'cannot change existingClaim while the store is serving: its data is on its present
            claim. To move it, set spec.stopped, copy the volume, and name the copy in existingClaim'
          rule: '(has(oldSelf.spec.storage.existingClaim) ? has(self.spec.storage.existingClaim) && self.spec.storage.existingClaim
            == oldSelf.spec.storage.existingClaim : !has(self.spec.storage.existingClaim)) || !oldSelf.?status.?conditions.hasValue()
            || !oldSelf.status.conditions.exists(c, c.type == ''Ready'' && c.status != ''False'')'
        - fieldPath: .spec.storage.storageClassName
          message: 'cannot change storageClassName while the store is serving: its data is on its present
            claim. To move it, set spec.stopped, copy the volume, and name the copy in existingClaim'
          rule: '(has(oldSelf.spec.storage.storageClassName) ? has(self.spec.storage.storageClassName)
            && self.spec.storage.storageClassName == oldSelf.spec.storage.storageClassName : !has(self.spec.storage.storageClassName))
            || !oldSelf.?status.?conditions.hasValue() || !oldSelf.status.conditions.exists(c, c.type
            == ''Ready'' && c.status != ''False'')'
    served: true
    storage: true
    subresources:
      status: {}
