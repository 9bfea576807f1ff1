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
    - jsonPath: .status.backup.lastSuccess.startedAt
      name: Backup
      priority: 1
      type: date
    - jsonPath: .status.sidecar.outdated
      name: Outdated
      priority: 1
      type: boolean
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
                  passwordOverlapSeconds:
                    default: 0
                    description: 'How long a former password still works, once the connection Secret has
                      the new one. Lowering

                      it also shortens an overlap that has begun.'
                    maximum: 2592000
                    minimum: 0
                    type: integer
                  passwordSecretRef:
                    description: One key of a Secret in the store's namespace.
                    properties:
                      key:
                        default: password
                        description: The key that holds the password. A line break at the end of its value
                          is dropped.
                        type: string
                      name:
                        description: Required. The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              backup:
                description: 'Where and when to back the store up.


                  A backup is taken when this block is added, on the schedule, on request, and before
                  a reshard

                  switches.'
                properties:
                  credentialsSecretRef:
                    description: 'The Secret with the S3 credentials: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
                      An s3://

                      URL needs them, unless sidecar.webIdentity is set. It may also have AWS_ENDPOINT_URL,

                      AWS_REGION, AWS_SESSION_TOKEN and AWS_CA_BUNDLE.'
                    properties:
                      name:
                        description: Required. A Secret in the store's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  retention:
                    description: 'Which backups to keep. With no rule, all are kept. Otherwise each rule
                      keeps some.


                      The newest backup is always kept, and the last one before a reshard''s switch is
                      kept for a week.

                      If daily, weekly or monthly is set, every backup is kept for at least two days.'
                    properties:
                      daily:
                        description: Keep each day's newest backup, for this many days (UTC) that have
                          a backup.
                        maximum: 10000
                        minimum: 1
                        type: integer
                      last:
                        description: Keep this many of the newest backups.
                        maximum: 10000
                        minimum: 1
                        type: integer
                      monthly:
                        description: Keep each month's newest backup, for this many months that have a
                          backup.
                        maximum: 10000
                        minimum: 1
                        type: integer
                      weekly:
                        description: Keep each week's newest backup, for this many weeks that have a backup.
                        maximum: 10000
                        minimum: 1
                        type: integer
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  schedule:
                    description: Five cron fields, or @hourly, @daily, @weekly, @monthly or @yearly. The
                      default is none.
                    maxLength: 128
                    type: string
                    x-kubernetes-validations:
                    - message: must be five cron fields, such as "30 2 * * *", or one of @hourly, @daily,
                        @weekly, @monthly and @yearly. A time zone goes in timeZone
                      rule: self.matches('^(@(hourly|daily|weekly|monthly|yearly)|([-0-9*/,]+ +){2}([-0-9A-Za-z*/,#]+
                        +){2}[-0-9A-Za-z*/,#]+)$')
                  timeZone:
                    default: UTC
                    description: The schedule's time zone, such as Europe/Paris.
                    maxLength: 64
                    type: string
                  url:
                    description: 'Required. Where backups go: s3://BUCKET/PREFIX, or local:///backups
                      if sidecar.backupClaim is set.'
                    maxLength: 512
                    type: string
                    x-kubernetes-validations:
                    - message: must be s3://BUCKET/PREFIX or local:///DIRECTORY. An endpoint, a region
                        and keys go in the Secret of credentialsSecretRef
                      rule: self.matches('^(s3://[A-Za-z0-9][A-Za-z0-9._-]*(/[^?#]*)?|local:///[^?#]+)$')
                        && !self.matches('/[.][.]?(/|$)|[[:cntrl:]]| $')
                    - message: a backup there would be lost with the pod or with the store's own volume.
                        Use s3://, or name another claim in spec.sidecar.backupClaim and use local:///backups
                      rule: '!self.matches(''^local:/+(kiwistore-|(dev|proc|run|var/+run)(/|$))'')'
                type: object
                x-kubernetes-preserve-unknown-fields: true
              bootstrap:
                description: Where the first data comes from. It acts only on a store that has never had
                  data.
                properties:
                  adopt:
                    description: Take over a plain Kiwi data directory that is already on the claim.
                    properties:
                      path:
                        description: Required. Kiwi's data-dir, relative to the claim's root.
                        maxLength: 1024
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: must be relative to the claim's root and stay inside it, such as kiwi_data/db
                          rule: '!self.matches(''^/|(^|/)[.][.](/|$)'')'
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  restore:
                    description: 'Start from a backup, which is resharded to this store''s dbInstanceNum
                      and routing.


                      The store that made the backup need not exist any more.'
                    properties:
                      backup:
                        description: 'A backup''s ID, or a store''s ID to get that store''s newest backup.
                          The default is the newest

                          backup at the URL.'
                        maxLength: 64
                        pattern: ^([0-9]{8}T[0-9]{6}Z-[0-9a-f]{8}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})$
                        type: string
                      credentialsSecretRef:
                        description: 'The Secret with the S3 credentials: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
                          An s3://

                          URL needs them, unless sidecar.webIdentity is set. It may also have AWS_ENDPOINT_URL,

                          AWS_REGION, AWS_SESSION_TOKEN and AWS_CA_BUNDLE.'
                        properties:
                          name:
                            description: Required. A Secret in the store's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      url:
                        description: Required. The spec.backup.url of the store that made the backup.
                        maxLength: 512
                        type: string
                        x-kubernetes-validations:
                        - message: must be s3://BUCKET/PREFIX or local:///DIRECTORY. An endpoint, a region
                            and keys go in the Secret of credentialsSecretRef
                          rule: self.matches('^(s3://[A-Za-z0-9][A-Za-z0-9._-]*(/[^?#]*)?|local:///[^?#]+)$')
                            && !self.matches('/[.][.]?(/|$)|[[:cntrl:]]| $')
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: give adopt or restore, not both
                  rule: '!has(self.adopt) || !has(self.restore)'
              config:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  x-kubernetes-int-or-string: true
                description: Settings for Kiwi. Put "yes" and "no" in quotes. The keys are memory, redis-compatible-mode,
                  rocksdb-compression-type, rocksdb-enable-pipelined-write, rocksdb-level-compaction-dynamic-level-bytes,
                  rocksdb-level0-file-num-compaction-trigger, rocksdb-level0-slowdown-writes-trigger,
                  rocksdb-level0-stop-writes-trigger, rocksdb-max-background-jobs, rocksdb-max-open-files,
                  rocksdb-max-subcompactions, rocksdb-max-write-buffer-number, rocksdb-min-write-buffer-number-to-merge,
                  rocksdb-periodic-second, rocksdb-target-file-size-base, rocksdb-ttl-second, rocksdb-write-buffer-size,
                  runtime-batch-size, runtime-channel-buffer-size, runtime-network-threads, runtime-storage-threads,
                  share-block-cache, small-compaction-duration-threshold, small-compaction-threshold,
                  timeout, vector-enabled, vector-flat-cancel-check-interval, vector-flat-query-timeout-ms,
                  vector-flat-scan-max-bytes, vector-flat-scan-max-entries, vector-max-concurrent-flat-queries,
                  vector-max-dimension, vector-max-element-bytes, vector-max-k, vector-max-vector-bytes.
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
              connectionSecret:
                description: The Secret NAME-connection, which clients read.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations to add. One that you remove here is removed there too.
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels to add. One that you remove here is removed there too.
                    type: object
                    x-kubernetes-validations:
                    - message: 'the operator sets kiwistore.io/store and app.kubernetes.io/managed-by:
                        remove them'
                      rule: '!(''kiwistore.io/store'' in self) && !(''app.kubernetes.io/managed-by'' in
                        self)'
                type: object
                x-kubernetes-preserve-unknown-fields: true
              dbInstanceNum:
                description: 'Required. How many RocksDB instances Kiwi spreads its keys over. They are
                  not replicas. To change the

                  number, use reshard.'
                maximum: 256
                minimum: 1
                type: integer
              deletionProtection:
                default: true
                description: 'If true, this resource cannot be deleted. That guards against a forced apply,
                  which deletes a

                  resource when an edit to it is refused.'
                type: boolean
              env:
                description: Variables to add to Kiwi's container, as in a container.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              extraContainers:
                description: Containers to add, as in a pod.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              extraVolumes:
                description: Volumes to add, as in a pod.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              image:
                description: Required. Kiwi's image. It needs kiwi on its PATH, a POSIX sh, mkfifo and
                  sleep.
                maxLength: 1024
                pattern: ^\S+$
                type: string
              imagePullPolicy:
                description: As in a pod.
                enum:
                - Always
                - IfNotPresent
                - Never
                type: string
              imagePullSecrets:
                description: Secrets for pulling Kiwi's image and the sidecar's image.
                items:
                  properties:
                    name:
                      description: Required. A Secret in the store's namespace.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              logLevel:
                description: 'How much Kiwi, the sidecar and the router log. With debug, Kiwi logs every
                  key and value. By

                  default Kiwi logs only errors, and the others log at info.'
                enum:
                - error
                - warning
                - info
                - debug
                type: string
              nodeSelector:
                additionalProperties:
                  type: string
                description: 'As in a pod. The operator adds kubernetes.io/os: linux and kubernetes.io/arch:
                  amd64, each

                  unless this or a required node affinity names that label.'
                type: object
              paused:
                default: false
                description: If true, the operator only updates the status. A running reshard continues.
                type: boolean
              podAnnotations:
                additionalProperties:
                  type: string
                description: Annotations to add to the pod. To restart it, give kiwistore.io/restarted-at
                  a new value.
                type: object
              podLabels:
                additionalProperties:
                  type: string
                description: Labels to add to the pod.
                type: object
                x-kubernetes-validations:
                - message: 'the operator sets kiwistore.io/store and app.kubernetes.io/managed-by: remove
                    them'
                  rule: '!(''kiwistore.io/store'' in self) && !(''app.kubernetes.io/managed-by'' in self)'
              podSecurityContext:
                description: 'Fields that override the pod''s default securityContext. The default has
                  user, group and

                  fsGroup 10001, and meets the restricted Pod Security level.'
                type: object
                x-kubernetes-preserve-unknown-fields: true
              priorityClassName:
                description: As in a pod.
                maxLength: 253
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
              reshard:
                description: 'Moves the data to another number of instances, routing or slot map, while
                  the store serves.


                  Removing this block aborts a reshard that has not committed.'
                properties:
                  approval:
                    default: Automatic
                    description: 'With Manual, the reshard waits for approvedPlan. It always waits if
                      its plan lists any

                      behaviourChanges.'
                    enum:
                    - Automatic
                    - Manual
                    type: string
                  approvedPlan:
                    description: To approve a plan, copy status.reshard.plan.digest here, in quotes.
                    type: string
                  dbInstanceNum:
                    description: The number of instances to move to. The default is spec.dbInstanceNum.
                    maximum: 256
                    minimum: 1
                    type: integer
                  rateLimit:
                    description: The most bytes to copy each second, such as 50Mi. The default is no limit.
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
                    description: 'Under Redis routing, ranges of slots to pin to chosen instances. If
                      the number of instances

                      stays the same, only these slots move.'
                    items:
                      description: Slots to put on one instance. They stay there through later reshards.
                      properties:
                        first:
                          description: Required. The first slot of the range.
                          maximum: 16383
                          minimum: 0
                          type: integer
                        instance:
                          description: 'The instance to pin the slots to, counted from 0. Leave it out
                            to unpin them, so that later

                            reshards can move them.'
                          maximum: 255
                          minimum: 0
                          type: integer
                        last:
                          description: The last slot of the range. Leave it out for a single slot.
                          maximum: 16383
                          minimum: 0
                          type: integer
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: last is below first
                        rule: '!has(self.first) || !has(self.last) || self.first <= self.last'
                    maxItems: 1024
                    type: array
                  switchWindow:
                    description: The time of day in which Kiwi may be restarted on the new data. It may
                      cross midnight.
                    properties:
                      end:
                        description: Required. When the window closes, such as "04:30".
                        maxLength: 16
                        type: string
                        x-kubernetes-validations:
                        - message: must be from "00:00" to "23:59", with two digits for the hour
                          rule: self.matches('^([01][0-9]|2[0-3]):[0-5][0-9]$')
                      start:
                        description: Required. When the window opens, such as "02:00".
                        maxLength: 16
                        type: string
                        x-kubernetes-validations:
                        - message: must be from "00:00" to "23:59", with two digits for the hour
                          rule: self.matches('^([01][0-9]|2[0-3]):[0-5][0-9]$')
                      timeZone:
                        default: UTC
                        description: The window's time zone, such as Europe/Paris.
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: start and end must differ; to switch at any time, remove switchWindow
                      rule: '!has(self.start) || !has(self.end) || self.start != self.end'
                type: object
                x-kubernetes-preserve-unknown-fields: true
              resources:
                description: 'The requests and limits of Kiwi''s container. By default it requests 200m
                  CPU. Kiwi''s cache

                  and write buffers are fitted to the memory limit, unless config sets them.'
                properties:
                  limits:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: As in a pod.
                    type: object
                  requests:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: As in a pod. Write half a CPU as 500m or "0.5".
                    type: object
                type: object
                x-kubernetes-preserve-unknown-fields: true
              router:
                description: The container that clients connect to. It passes their commands on to Kiwi.
                properties:
                  disabledCommands:
                    description: Commands to refuse, such as FLUSHALL, in any letter case. An edit restarts
                      nothing.
                    items:
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: '''%s is not a command that can be disabled: check its spelling.
                          Give one name in each item, with no subcommand, and none that clients need to
                          connect''.format([self])'
                        rule: self.lowerAscii() in ["append", "bitcount", "bitop", "bitpos", "client",
                          "cluster", "command", "config", "dbsize", "decr", "decrby", "del", "echo", "exists",
                          "expire", "expireat", "flushall", "flushdb", "get", "getbit", "getdel", "getex",
                          "getrange", "getset", "hdel", "hexists", "hget", "hgetall", "hincrby", "hincrbyfloat",
                          "hkeys", "hlen", "hmget", "hmset", "hscan", "hset", "hsetnx", "hstrlen", "hvals",
                          "incr", "incrby", "incrbyfloat", "info", "keys", "lindex", "linsert", "llen",
                          "lmove", "lpop", "lpush", "lpushx", "lrange", "lrem", "lset", "ltrim", "mget",
                          "mset", "msetnx", "multi", "persist", "pexpire", "pexpireat", "psetex", "pttl",
                          "randomkey", "rename", "renamenx", "rpop", "rpoplpush", "rpush", "rpushx", "sadd",
                          "scan", "scard", "sdiff", "sdiffstore", "set", "setbit", "setex", "setnx", "setrange",
                          "sinter", "sinterstore", "sismember", "smembers", "smismember", "smove", "spop",
                          "srandmember", "srem", "sscan", "strlen", "substr", "sunion", "sunionstore",
                          "time", "touch", "ttl", "type", "unlink", "vadd", "vcard", "vdim", "vemb", "vinfo",
                          "vismember", "vrem", "vsim", "watch", "zadd", "zcard", "zcount", "zincrby",
                          "zinterstore", "zlexcount", "zmscore", "zpopmax", "zpopmin", "zrange", "zrangebylex",
                          "zrangebyscore", "zrank", "zrem", "zremrangebylex", "zremrangebyrank", "zremrangebyscore",
                          "zrevrange", "zrevrangebylex", "zrevrangebyscore", "zrevrank", "zscan", "zscore",
                          "zunionstore"]
                    maxItems: 256
                    type: array
                  env:
                    description: Variables to add, as in a container.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  latencyCpu:
                    anyOf:
                    - type: integer
                    - type: string
                    default: 500m
                    description: 'The most CPU that the router and Kiwi together spend on cutting Kiwi''s
                      wait, such as 500m or

                      "0.5". 0 spends none. At most half of either container''s CPU limit is used. An
                      edit restarts

                      nothing.'
                    maxLength: 16
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number of CPUs that is not negative, such as 500m, "0.5" or 0
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^([0-9]+[.]?[0-9]*|[.][0-9]+)m?$'')'
                  resources:
                    description: 'The router''s requests and limits. By default it requests 200m CPU and
                      128Mi. If both other

                      containers have a limit, it gets the higher of the two, but at most 1 CPU, and between
                      768Mi and

                      1Gi of memory. It never uses more than one core.'
                    properties:
                      limits:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][0-9]+)?$
                          x-kubernetes-int-or-string: true
                        description: As in a pod.
                        type: object
                      requests:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][0-9]+)?$
                          x-kubernetes-int-or-string: true
                        description: As in a pod. Write half a CPU as 500m or "0.5".
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  volumeMounts:
                    description: Mounts to add, as in a container.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              routing:
                default: Kiwi
                description: 'How keys are assigned to instances. Redis routing supports hash tags and
                  can move single

                  slots. To change the routing, use reshard.'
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
                    description: As in a Service.
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels for the Service. The store's own labels are never copied to its
                      objects.
                    type: object
                    x-kubernetes-validations:
                    - message: 'the operator sets kiwistore.io/store and app.kubernetes.io/managed-by:
                        remove them'
                      rule: '!(''kiwistore.io/store'' in self) && !(''app.kubernetes.io/managed-by'' in
                        self)'
                  loadBalancerSourceRanges:
                    description: As in a Service.
                    items:
                      type: string
                    type: array
                  type:
                    default: ClusterIP
                    description: The Service's type. Set tls before you expose a store.
                    enum:
                    - ClusterIP
                    - NodePort
                    - LoadBalancer
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              serviceAccountName:
                description: As in a pod. Its token is not mounted.
                maxLength: 253
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
              sidecar:
                description: The container that checks the volume and moves data.
                properties:
                  backupClaim:
                    description: A second claim, on other storage, which is mounted at /backups for local://
                      backup URLs.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  env:
                    description: Variables to add, as in a container. Those that start with AWS_ have
                      no effect.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  image:
                    description: 'The image of the sidecar and the router. The default is the image that
                      the operator was

                      configured with when it last changed the pod.'
                    maxLength: 1024
                    pattern: ^\S+$
                    type: string
                  imagePullPolicy:
                    description: As in a pod.
                    enum:
                    - Always
                    - IfNotPresent
                    - Never
                    type: string
                  resources:
                    description: 'The sidecar''s requests and limits. A memory limit must have room for
                      a backup plus

                      status.reshard.plan.memoryBytesNeeded.'
                    properties:
                      limits:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][0-9]+)?$
                          x-kubernetes-int-or-string: true
                        description: As in a pod.
                        type: object
                      requests:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][0-9]+)?$
                          x-kubernetes-int-or-string: true
                        description: As in a pod. Write half a CPU as 500m or "0.5".
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  volumeMounts:
                    description: Mounts to add, as in a container.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  webIdentity:
                    description: Reach S3 as the pod's service account, for a backup or restore that has
                      no access key.
                    properties:
                      audience:
                        default: sts.amazonaws.com
                        description: The audience of the token, which the role must accept.
                        maxLength: 255
                        minLength: 1
                        type: string
                      roleArn:
                        description: Required. The role to assume, such as arn:aws:iam::123456789012:role/kiwi-backups.
                        maxLength: 2048
                        minLength: 20
                        pattern: ^arn:[!-~]+$
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              stopped:
                default: false
                description: If true, Kiwi stops. The pod stays, so that you can inspect the volume.
                type: boolean
              storage:
                description: Required. The volume. Its claim is kept when the store is deleted.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations to add. One that you remove here is removed there too.
                    type: object
                  existingClaim:
                    description: 'Use this PersistentVolumeClaim instead of creating one. The operator
                      changes only the size,

                      labels and annotations that are given here. Moving a store to a claim does not grow
                      it.'
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels to add. One that you remove here is removed there too.
                    type: object
                    x-kubernetes-validations:
                    - message: 'the operator sets kiwistore.io/store and app.kubernetes.io/managed-by:
                        remove them'
                      rule: '!(''kiwistore.io/store'' in self) && !(''app.kubernetes.io/managed-by'' in
                        self)'
                  size:
                    description: 'The claim''s size, such as 10Gi. It cannot go below the claim''s real
                      size. Leave room for the

                      second copy of the data that a reshard makes.'
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: must be a number and a unit with no B, such as 512Mi, 10Gi or 1T
                      rule: self.matches('^([1-9][0-9]*([.][0-9]+)?|0[.][1-9][0-9]*)([KMGTP]i|[kMGTP])$')
                  storageClassName:
                    description: The storage class of the claim that the operator creates. The default
                      is the cluster's.
                    maxLength: 253
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: 'an existingClaim has its own storage class: remove storageClassName'
                  rule: '!has(self.storageClassName) || !has(self.existingClaim)'
              tls:
                description: Makes clients need TLS. Neither this nor a renewal restarts anything.
                properties:
                  clientCaSecretRef:
                    description: 'Makes clients need a certificate as well as the password. It must come
                      from an authority in

                      this Secret''s ca.crt. This may be the same Secret.'
                    properties:
                      name:
                        description: Required. A Secret in the store's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  secretRef:
                    description: 'Required. A kubernetes.io/tls Secret, as cert-manager writes it. Its
                      ca.crt, if it has one, is copied

                      into the connection Secret.'
                    properties:
                      name:
                        description: Required. A Secret in the store's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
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
              volumeMounts:
                description: Mounts to add to Kiwi's container, as in a container.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            default: {}
            description: A copy of what the pod and its volume report.
            properties:
              backup:
                description: The state of the backups to spec.backup.url.
                properties:
                  lastFailure:
                    description: The last backup that failed. It is still shown after a later backup succeeds.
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
                      inARow:
                        description: How many backups had failed in a row, including this one.
                        type: integer
                      startedAt:
                        format: date-time
                        type: string
                    required:
                    - startedAt
                    - endedAt
                    - cause
                    - inARow
                    type: object
                  lastRemoved:
                    description: The IDs of the most recently removed backups, up to 20.
                    items:
                      type: string
                    type: array
                  lastSuccess:
                    description: The last backup that was completed.
                    properties:
                      backupId:
                        description: To restore this backup, put this ID in a new store's bootstrap.restore.backup.
                        type: string
                      endedAt:
                        format: date-time
                        type: string
                      sentBytes:
                        description: The bytes that were sent. Files that earlier backups already have
                          are not sent again.
                        type: integer
                      sizeBytes:
                        type: integer
                      startedAt:
                        description: The backup has every write that was acknowledged before this time.
                        format: date-time
                        type: string
                    required:
                    - backupId
                    - startedAt
                    - endedAt
                    - sizeBytes
                    - sentBytes
                    type: object
                  nextAt:
                    description: When the next scheduled backup or retry is due.
                    format: date-time
                    type: string
                  removedCount:
                    description: How many backups retention has removed.
                    type: integer
                  running:
                    description: The backup in progress.
                    properties:
                      percent:
                        type: integer
                      startedAt:
                        format: date-time
                        type: string
                      step:
                        type: string
                      waitingFor:
                        description: What the transfer is waiting for, if anything.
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
                    - startedAt
                    - step
                    - percent
                    type: object
                  url:
                    type: string
                required:
                - url
                type: object
              claimSize:
                description: The claim's real size. Until it is bound, the size that it asks for, and
                  0 with no claim.
                type: string
              conditions:
                description: Ready, Reconciling, Stalled, Degraded and Resharding, for `kubectl wait`
                  and GitOps tools.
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
                      - Degraded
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
                description: The Service's host and port.
                type: string
              instances:
                description: The RocksDB instances, in order from instance 0.
                items:
                  properties:
                    diskBytes:
                      description: The size of the instance's files, rounded to two significant digits.
                      type: integer
                    pinnedSlots:
                      description: How many of those slots were pinned there by spec.reshard.slots.
                      type: integer
                    ranges:
                      description: The instance's slots, under Redis routing. At most 512 ranges are listed
                        for the store.
                      items:
                        type: string
                      type: array
                    slots:
                      description: How many slots the instance owns.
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
                    description: Why the reshard failed, if it did.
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
                    description: Finished, Aborted or Failed.
                    type: string
                  source:
                    properties:
                      dbInstanceNum:
                        type: integer
                      routing:
                        description: Kiwi or Redis.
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
                        description: Kiwi or Redis.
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
                description: The topology that is recorded on the volume. It is shown even if the store
                  is refused.
                properties:
                  dbInstanceNum:
                    type: integer
                  hashtagRuleVersion:
                    type: integer
                  routing:
                    description: Kiwi or Redis.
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
                description: The metadata.generation that this status describes, or -1 until the operator
                  has seen it.
                type: integer
              phase:
                description: Refused, Stable, Preparing, Copying, CatchingUp, Switching or Cleaning. The
                  phase is absent until the volume has been checked.
                type: string
              reshard:
                description: The reshard in progress. It is updated about twice a second.
                properties:
                  bytesPerSecond:
                    type: integer
                  committed:
                    description: Whether the new instances have become the store's data. If so, it is
                      too late to abort.
                    type: boolean
                  lagBytes:
                    description: Bytes of writes that the new instances have yet to catch up with.
                    type: integer
                  percent:
                    type: integer
                  plan:
                    description: What the reshard will do, and what it needs.
                    properties:
                      behaviourChanges:
                        description: How the store will behave differently in a failure. If any, the plan
                          needs approval.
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
                            description: Kiwi or Redis.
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
                            description: Kiwi or Redis.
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
                    description: What the reshard is waiting for, if anything.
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
              restore:
                description: The restore in progress.
                properties:
                  percent:
                    type: integer
                  startedAt:
                    format: date-time
                    type: string
                  step:
                    type: string
                  waitingFor:
                    description: What the transfer is waiting for, if anything.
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
                - startedAt
                - step
                - percent
                type: object
              sidecar:
                description: The sidecar that the store's pod is given.
                properties:
                  capabilities:
                    description: The features that the sidecar is known to support, such as Router.
                    items:
                      type: string
                    type: array
                  image:
                    type: string
                  outdated:
                    description: True if the operator would now give the pod another sidecar or other
                      defaults.
                    type: boolean
                required:
                - image
                - outdated
                type: object
              storeId:
                description: The store's unique ID. It is set once the store has had data.
                type: string
              warnings:
                description: Problems that do not stop the store, such as misplaced keys.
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
        x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations:
        - message: metadata.name must have at most 52 characters, start with a letter and have no dots,
            because it also names a Service and a StatefulSet
          rule: self.metadata.name.size() <= 52 && self.metadata.name.matches('^[a-z][-a-z0-9]*$')
        - fieldPath: .spec.dbInstanceNum
          messageExpression: '''cannot change dbInstanceNum from %d to %d: stored keys would become unreachable.
            Use spec.reshard to move the data: keep dbInstanceNum: %d and add reshard: {dbInstanceNum:
            %d}. The only edit allowed is to the value in status.manifest.dbInstanceNum''.format([oldSelf.spec.dbInstanceNum,
            self.spec.dbInstanceNum, oldSelf.spec.dbInstanceNum, self.spec.dbInstanceNum])'
          rule: '!has(self.spec.dbInstanceNum) || (has(oldSelf.spec.dbInstanceNum) && self.spec.dbInstanceNum
            == oldSelf.spec.dbInstanceNum) || (oldSelf.?status.?manifest.hasValue() ? self.spec.dbInstanceNum
            == oldSelf.status.manifest.dbInstanceNum : oldSelf.?status.?phase.orValue('''') == ''Refused''
            && !oldSelf.?status.?storeId.hasValue())'
        - fieldPath: .spec.routing
          messageExpression: '''cannot change routing from %s to %s: stored keys would become unreachable.
            Use spec.reshard to move the data: keep routing: %s and add reshard: {routing: %s}. The only
            edit allowed is to the value in status.manifest.routing''.format([oldSelf.spec.routing, self.spec.routing,
            oldSelf.spec.routing, self.spec.routing])'
          rule: '!has(self.spec.routing) || (has(oldSelf.spec.routing) && self.spec.routing == oldSelf.spec.routing)
            || (oldSelf.?status.?manifest.hasValue() ? self.spec.routing == oldSelf.status.manifest.routing
            : oldSelf.?status.?phase.orValue('''') == ''Refused'' && !oldSelf.?status.?storeId.hasValue())'
        - fieldPath: .spec.storage.size
          messageExpression: '''cannot shrink the volume from %s to %s: the size only grows''.format([oldSelf.spec.storage.size,
            self.spec.storage.size])'
          rule: '!self.spec.?storage.?size.hasValue() || !oldSelf.spec.?storage.?size.hasValue() || !isQuantity(self.spec.storage.size)
            || (has(self.spec.storage.existingClaim) && (!has(oldSelf.spec.storage.existingClaim) || self.spec.storage.existingClaim
            != oldSelf.spec.storage.existingClaim)) || [oldSelf.spec.storage.size, oldSelf.?status.?claimSize.orValue(oldSelf.spec.storage.size)].exists(least,
            !quantity(self.spec.storage.size).isLessThan(quantity(least)))'
        - fieldPath: .spec.sidecar.backupClaim
          message: 'is the store''s own claim: a backup there would be lost with the data'
          rule: '!self.spec.?sidecar.?backupClaim.hasValue() || self.spec.sidecar.backupClaim != self.spec.?storage.?existingClaim.orValue(self.metadata.name
            + ''-data'')'
        - fieldPath: .spec.storage.existingClaim
          message: 'cannot change existingClaim while the store is serving: its data is on its present
            claim. To move it, set spec.stopped, copy the volume, and name the copy in existingClaim'
          rule: '!has(self.spec.storage) || !has(oldSelf.spec.storage) || (has(oldSelf.spec.storage.existingClaim)
            ? has(self.spec.storage.existingClaim) && self.spec.storage.existingClaim == oldSelf.spec.storage.existingClaim
            : !has(self.spec.storage.existingClaim)) || !oldSelf.?status.?conditions.hasValue() || !oldSelf.status.conditions.exists(c,
            c.type == ''Ready'' && c.status != ''False'')'
        - fieldPath: .spec.storage.storageClassName
          message: 'cannot change storageClassName while the store is serving: its data is on its present
            claim. To move it, set spec.stopped, copy the volume, and name the copy in existingClaim'
          rule: '!has(self.spec.storage) || !has(oldSelf.spec.storage) || (has(oldSelf.spec.storage.storageClassName)
            ? has(self.spec.storage.storageClassName) && self.spec.storage.storageClassName == oldSelf.spec.storage.storageClassName
            : !has(self.spec.storage.storageClassName)) || !oldSelf.?status.?conditions.hasValue() ||
            !oldSelf.status.conditions.exists(c, c.type == ''Ready'' && c.status != ''False'')'
    served: true
    storage: true
    subresources:
      status: {}
