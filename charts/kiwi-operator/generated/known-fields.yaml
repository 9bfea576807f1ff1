# Written by `kiwi-operator generate`. Do not edit.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: known-fields.kiwistore.io
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: '!has(object.metadata.deletionTimestamp)'
    name: not-deleted
  matchConstraints:
    resourceRules:
    - apiGroups:
      - kiwistore.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - kiwistores
  validations:
  - expression: '[dyn(object)].all(it, size(it.filter(key, !(key in ["apiVersion", "kind", "metadata",
      "spec", "status"]))) == 0)'
    message: unknown field *
    messageExpression: '''unknown field "'' + [dyn(object)].map(it, it.filter(key, !(key in ["apiVersion",
      "kind", "metadata", "spec", "status"]))).filter(keys, size(keys) > 0)[0][0] + ''"; use one of apiVersion,
      kind, metadata, spec, status'''
  - expression: '(dyn(object).?spec.hasValue() ? [dyn(object).?spec.value()] : []).all(it, size(it.filter(key,
      !(key in ["affinity", "auth", "backup", "bootstrap", "config", "connectionSecret", "dbInstanceNum",
      "deletionProtection", "env", "extraContainers", "extraVolumes", "image", "imagePullPolicy", "imagePullSecrets",
      "logLevel", "nodeSelector", "paused", "podAnnotations", "podLabels", "podSecurityContext", "priorityClassName",
      "reshard", "resources", "router", "routing", "service", "serviceAccountName", "sidecar", "stopped",
      "storage", "tls", "tolerations", "topologySpreadConstraints", "volumeMounts"]))) == 0)'
    message: unknown field spec.*
    messageExpression: '''unknown field "spec.'' + (dyn(object).?spec.hasValue() ? [dyn(object).?spec.value()]
      : []).map(it, it.filter(key, !(key in ["affinity", "auth", "backup", "bootstrap", "config", "connectionSecret",
      "dbInstanceNum", "deletionProtection", "env", "extraContainers", "extraVolumes", "image", "imagePullPolicy",
      "imagePullSecrets", "logLevel", "nodeSelector", "paused", "podAnnotations", "podLabels", "podSecurityContext",
      "priorityClassName", "reshard", "resources", "router", "routing", "service", "serviceAccountName",
      "sidecar", "stopped", "storage", "tls", "tolerations", "topologySpreadConstraints", "volumeMounts"]))).filter(keys,
      size(keys) > 0)[0][0] + ''"; use one of affinity, auth, backup, bootstrap, config, connectionSecret,
      dbInstanceNum, deletionProtection, env, extraContainers, extraVolumes, image, imagePullPolicy, imagePullSecrets,
      logLevel, nodeSelector, paused, podAnnotations, podLabels, podSecurityContext, priorityClassName,
      reshard, resources, router, routing, service, serviceAccountName, sidecar, stopped, storage, tls,
      tolerations, topologySpreadConstraints, volumeMounts'''
  - expression: dyn(object).?spec.?imagePullSecrets.orValue([]).all(it, size(it.filter(key, !(key in ["name"])))
      == 0)
    message: unknown field spec.imagePullSecrets[].*
    messageExpression: '''unknown field "spec.imagePullSecrets[].'' + dyn(object).?spec.?imagePullSecrets.orValue([]).map(it,
      it.filter(key, !(key in ["name"]))).filter(keys, size(keys) > 0)[0][0] + ''"; use one of name'''
  - expression: '(dyn(object).?spec.?resources.hasValue() ? [dyn(object).?spec.?resources.value()] : []).all(it,
      size(it.filter(key, !(key in ["limits", "requests"]))) == 0)'
    message: unknown field spec.resources.*
    messageExpression: '''unknown field "spec.resources.'' + (dyn(object).?spec.?resources.hasValue()
      ? [dyn(object).?spec.?resources.value()] : []).map(it, it.filter(key, !(key in ["limits", "requests"]))).filter(keys,
      size(keys) > 0)[0][0] + ''"; use one of limits, requests'''
  - expression: '(dyn(object).?spec.?sidecar.hasValue() ? [dyn(object).?spec.?sidecar.value()] : []).all(it,
      size(it.filter(key, !(key in ["backupClaim", "env", "image", "imagePullPolicy", "resources", "volumeMounts",
      "webIdentity"]))) == 0)'
    message: unknown field spec.sidecar.*
    messageExpression: '''unknown field "spec.sidecar.'' + (dyn(object).?spec.?sidecar.hasValue() ? [dyn(object).?spec.?sidecar.value()]
      : []).map(it, it.filter(key, !(key in ["backupClaim", "env", "image", "imagePullPolicy", "resources",
      "volumeMounts", "webIdentity"]))).filter(keys, size(keys) > 0)[0][0] + ''"; use one of backupClaim,
      env, image, imagePullPolicy, resources, volumeMounts, webIdentity'''
  - expression: '(dyn(object).?spec.?sidecar.?resources.hasValue() ? [dyn(object).?spec.?sidecar.?resources.value()]
      : []).all(it, size(it.filter(key, !(key in ["limits", "requests"]))) == 0)'
    message: unknown field spec.sidecar.resources.*
    messageExpression: '''unknown field "spec.sidecar.resources.'' + (dyn(object).?spec.?sidecar.?resources.hasValue()
      ? [dyn(object).?spec.?sidecar.?resources.value()] : []).map(it, it.filter(key, !(key in ["limits",
      "requests"]))).filter(keys, size(keys) > 0)[0][0] + ''"; use one of limits, requests'''
  - expression: '(dyn(object).?spec.?sidecar.?webIdentity.hasValue() ? [dyn(object).?spec.?sidecar.?webIdentity.value()]
      : []).all(it, size(it.filter(key, !(key in ["audience", "roleArn"]))) == 0)'
    message: unknown field spec.sidecar.webIdentity.*
    messageExpression: '''unknown field "spec.sidecar.webIdentity.'' + (dyn(object).?spec.?sidecar.?webIdentity.hasValue()
      ? [dyn(object).?spec.?sidecar.?webIdentity.value()] : []).map(it, it.filter(key, !(key in ["audience",
      "roleArn"]))).filter(keys, size(keys) > 0)[0][0] + ''"; use one of audience, roleArn'''
  - expression: '(dyn(object).?spec.?router.hasValue() ? [dyn(object).?spec.?router.value()] : []).all(it,
      size(it.filter(key, !(key in ["disabledCommands", "env", "latencyCpu", "resources", "volumeMounts"])))
      == 0)'
    message: unknown field spec.router.*
    messageExpression: '''unknown field "spec.router.'' + (dyn(object).?spec.?router.hasValue() ? [dyn(object).?spec.?router.value()]
      : []).map(it, it.filter(key, !(key in ["disabledCommands", "env", "latencyCpu", "resources", "volumeMounts"]))).filter(keys,
      size(keys) > 0)[0][0] + ''"; use one of disabledCommands, env, latencyCpu, resources, volumeMounts'''
  - expression: '(dyn(object).?spec.?router.?resources.hasValue() ? [dyn(object).?spec.?router.?resources.value()]
      : []).all(it, size(it.filter(key, !(key in ["limits", "requests"]))) == 0)'
    message: unknown field spec.router.resources.*
    messageExpression: '''unknown field "spec.router.resources.'' + (dyn(object).?spec.?router.?resources.hasValue()
      ? [dyn(object).?spec.?router.?resources.value()] : []).map(it, it.filter(key, !(key in ["limits",
      "requests"]))).filter(keys, size(keys) > 0)[0][0] + ''"; use one of limits, requests'''
  - expression: '(dyn(object).?spec.?storage.hasValue() ? [dyn(object).?spec.?storage.value()] : []).all(it,
      size(it.filter(key, !(key in ["annotations", "existingClaim", "labels", "size", "storageClassName"])))
      == 0)'
    message: unknown field spec.storage.*
    messageExpression: '''unknown field "spec.storage.'' + (dyn(object).?spec.?storage.hasValue() ? [dyn(object).?spec.?storage.value()]
      : []).map(it, it.filter(key, !(key in ["annotations", "existingClaim", "labels", "size", "storageClassName"]))).filter(keys,
      size(keys) > 0)[0][0] + ''"; use one of annotations, existingClaim, labels, size, storageClassName'''
  - expression: '(dyn(object).?spec.?reshard.hasValue() ? [dyn(object).?spec.?reshard.value()] : []).all(it,
      size(it.filter(key, !(key in ["approval", "approvedPlan", "dbInstanceNum", "rateLimit", "routing",
      "slots", "switchWindow"]))) == 0)'
    message: unknown field spec.reshard.*
    messageExpression: '''unknown field "spec.reshard.'' + (dyn(object).?spec.?reshard.hasValue() ? [dyn(object).?spec.?reshard.value()]
      : []).map(it, it.filter(key, !(key in ["approval", "approvedPlan", "dbInstanceNum", "rateLimit",
      "routing", "slots", "switchWindow"]))).filter(keys, size(keys) > 0)[0][0] + ''"; use one of approval,
      approvedPlan, dbInstanceNum, rateLimit, routing, slots, switchWindow'''
  - expression: dyn(object).?spec.?reshard.?slots.orValue([]).all(it, size(it.filter(key, !(key in ["first",
      "instance", "last"]))) == 0)
    message: unknown field spec.reshard.slots[].*
    messageExpression: '''unknown field "spec.reshard.slots[].'' + dyn(object).?spec.?reshard.?slots.orValue([]).map(it,
      it.filter(key, !(key in ["first", "instance", "last"]))).filter(keys, size(keys) > 0)[0][0] + ''";
      use one of first, instance, last'''
  - expression: '(dyn(object).?spec.?reshard.?switchWindow.hasValue() ? [dyn(object).?spec.?reshard.?switchWindow.value()]
      : []).all(it, size(it.filter(key, !(key in ["end", "start", "timeZone"]))) == 0)'
    message: unknown field spec.reshard.switchWindow.*
    messageExpression: '''unknown field "spec.reshard.switchWindow.'' + (dyn(object).?spec.?reshard.?switchWindow.hasValue()
      ? [dyn(object).?spec.?reshard.?switchWindow.value()] : []).map(it, it.filter(key, !(key in ["end",
      "start", "timeZone"]))).filter(keys, size(keys) > 0)[0][0] + ''"; use one of end, start, timeZone'''
  - expression: '(dyn(object).?spec.?bootstrap.hasValue() ? [dyn(object).?spec.?bootstrap.value()] : []).all(it,
      size(it.filter(key, !(key in ["adopt", "restore"]))) == 0)'
    message: unknown field spec.bootstrap.*
    messageExpression: '''unknown field "spec.bootstrap.'' + (dyn(object).?spec.?bootstrap.hasValue()
      ? [dyn(object).?spec.?bootstrap.value()] : []).map(it, it.filter(key, !(key in ["adopt", "restore"]))).filter(keys,
      size(keys) > 0)[0][0] + ''"; use one of adopt, restore'''
  - expression: '(dyn(object).?spec.?bootstrap.?adopt.hasValue() ? [dyn(object).?spec.?bootstrap.?adopt.value()]
      : []).all(it, size(it.filter(key, !(key in ["path"]))) == 0)'
    message: unknown field spec.bootstrap.adopt.*
    messageExpression: '''unknown field "spec.bootstrap.adopt.'' + (dyn(object).?spec.?bootstrap.?adopt.hasValue()
      ? [dyn(object).?spec.?bootstrap.?adopt.value()] : []).map(it, it.filter(key, !(key in ["path"]))).filter(keys,
      size(keys) > 0)[0][0] + ''"; use one of path'''
  - expression: '(dyn(object).?spec.?bootstrap.?restore.hasValue() ? [dyn(object).?spec.?bootstrap.?restore.value()]
      : []).all(it, size(it.filter(key, !(key in ["backup", "credentialsSecretRef", "url"]))) == 0)'
    message: unknown field spec.bootstrap.restore.*
    messageExpression: '''unknown field "spec.bootstrap.restore.'' + (dyn(object).?spec.?bootstrap.?restore.hasValue()
      ? [dyn(object).?spec.?bootstrap.?restore.value()] : []).map(it, it.filter(key, !(key in ["backup",
      "credentialsSecretRef", "url"]))).filter(keys, size(keys) > 0)[0][0] + ''"; use one of backup, credentialsSecretRef,
      url'''
  - expression: '(dyn(object).?spec.?bootstrap.?restore.?credentialsSecretRef.hasValue() ? [dyn(object).?spec.?bootstrap.?restore.?credentialsSecretRef.value()]
      : []).all(it, size(it.filter(key, !(key in ["name"]))) == 0)'
    message: unknown field spec.bootstrap.restore.credentialsSecretRef.*
    messageExpression: '''unknown field "spec.bootstrap.restore.credentialsSecretRef.'' + (dyn(object).?spec.?bootstrap.?restore.?credentialsSecretRef.hasValue()
      ? [dyn(object).?spec.?bootstrap.?restore.?credentialsSecretRef.value()] : []).map(it, it.filter(key,
      !(key in ["name"]))).filter(keys, size(keys) > 0)[0][0] + ''"; use one of name'''
  - expression: '(dyn(object).?spec.?backup.hasValue() ? [dyn(object).?spec.?backup.value()] : []).all(it,
      size(it.filter(key, !(key in ["credentialsSecretRef", "retention", "schedule", "timeZone", "url"])))
      == 0)'
    message: unknown field spec.backup.*
    messageExpression: '''unknown field "spec.backup.'' + (dyn(object).?spec.?backup.hasValue() ? [dyn(object).?spec.?backup.value()]
      : []).map(it, it.filter(key, !(key in ["credentialsSecretRef", "retention", "schedule", "timeZone",
      "url"]))).filter(keys, size(keys) > 0)[0][0] + ''"; use one of credentialsSecretRef, retention,
      schedule, timeZone, url'''
  - expression: '(dyn(object).?spec.?backup.?credentialsSecretRef.hasValue() ? [dyn(object).?spec.?backup.?credentialsSecretRef.value()]
      : []).all(it, size(it.filter(key, !(key in ["name"]))) == 0)'
    message: unknown field spec.backup.credentialsSecretRef.*
    messageExpression: '''unknown field "spec.backup.credentialsSecretRef.'' + (dyn(object).?spec.?backup.?credentialsSecretRef.hasValue()
      ? [dyn(object).?spec.?backup.?credentialsSecretRef.value()] : []).map(it, it.filter(key, !(key in
      ["name"]))).filter(keys, size(keys) > 0)[0][0] + ''"; use one of name'''
  - expression: '(dyn(object).?spec.?backup.?retention.hasValue() ? [dyn(object).?spec.?backup.?retention.value()]
      : []).all(it, size(it.filter(key, !(key in ["daily", "last", "monthly", "weekly"]))) == 0)'
    message: unknown field spec.backup.retention.*
    messageExpression: '''unknown field "spec.backup.retention.'' + (dyn(object).?spec.?backup.?retention.hasValue()
      ? [dyn(object).?spec.?backup.?retention.value()] : []).map(it, it.filter(key, !(key in ["daily",
      "last", "monthly", "weekly"]))).filter(keys, size(keys) > 0)[0][0] + ''"; use one of daily, last,
      monthly, weekly'''
  - expression: '(dyn(object).?spec.?auth.hasValue() ? [dyn(object).?spec.?auth.value()] : []).all(it,
      size(it.filter(key, !(key in ["passwordOverlapSeconds", "passwordSecretRef"]))) == 0)'
    message: unknown field spec.auth.*
    messageExpression: '''unknown field "spec.auth.'' + (dyn(object).?spec.?auth.hasValue() ? [dyn(object).?spec.?auth.value()]
      : []).map(it, it.filter(key, !(key in ["passwordOverlapSeconds", "passwordSecretRef"]))).filter(keys,
      size(keys) > 0)[0][0] + ''"; use one of passwordOverlapSeconds, passwordSecretRef'''
  - expression: '(dyn(object).?spec.?auth.?passwordSecretRef.hasValue() ? [dyn(object).?spec.?auth.?passwordSecretRef.value()]
      : []).all(it, size(it.filter(key, !(key in ["key", "name"]))) == 0)'
    message: unknown field spec.auth.passwordSecretRef.*
    messageExpression: '''unknown field "spec.auth.passwordSecretRef.'' + (dyn(object).?spec.?auth.?passwordSecretRef.hasValue()
      ? [dyn(object).?spec.?auth.?passwordSecretRef.value()] : []).map(it, it.filter(key, !(key in ["key",
      "name"]))).filter(keys, size(keys) > 0)[0][0] + ''"; use one of key, name'''
  - expression: '(dyn(object).?spec.?tls.hasValue() ? [dyn(object).?spec.?tls.value()] : []).all(it, size(it.filter(key,
      !(key in ["clientCaSecretRef", "secretRef"]))) == 0)'
    message: unknown field spec.tls.*
    messageExpression: '''unknown field "spec.tls.'' + (dyn(object).?spec.?tls.hasValue() ? [dyn(object).?spec.?tls.value()]
      : []).map(it, it.filter(key, !(key in ["clientCaSecretRef", "secretRef"]))).filter(keys, size(keys)
      > 0)[0][0] + ''"; use one of clientCaSecretRef, secretRef'''
  - expression: '(dyn(object).?spec.?tls.?secretRef.hasValue() ? [dyn(object).?spec.?tls.?secretRef.value()]
      : []).all(it, size(it.filter(key, !(key in ["name"]))) == 0)'
    message: unknown field spec.tls.secretRef.*
    messageExpression: '''unknown field "spec.tls.secretRef.'' + (dyn(object).?spec.?tls.?secretRef.hasValue()
      ? [dyn(object).?spec.?tls.?secretRef.value()] : []).map(it, it.filter(key, !(key in ["name"]))).filter(keys,
      size(keys) > 0)[0][0] + ''"; use one of name'''
  - expression: '(dyn(object).?spec.?tls.?clientCaSecretRef.hasValue() ? [dyn(object).?spec.?tls.?clientCaSecretRef.value()]
      : []).all(it, size(it.filter(key, !(key in ["name"]))) == 0)'
    message: unknown field spec.tls.clientCaSecretRef.*
    messageExpression: '''unknown field "spec.tls.clientCaSecretRef.'' + (dyn(object).?spec.?tls.?clientCaSecretRef.hasValue()
      ? [dyn(object).?spec.?tls.?clientCaSecretRef.value()] : []).map(it, it.filter(key, !(key in ["name"]))).filter(keys,
      size(keys) > 0)[0][0] + ''"; use one of name'''
  - expression: '(dyn(object).?spec.?service.hasValue() ? [dyn(object).?spec.?service.value()] : []).all(it,
      size(it.filter(key, !(key in ["annotations", "labels", "loadBalancerSourceRanges", "type"]))) ==
      0)'
    message: unknown field spec.service.*
    messageExpression: '''unknown field "spec.service.'' + (dyn(object).?spec.?service.hasValue() ? [dyn(object).?spec.?service.value()]
      : []).map(it, it.filter(key, !(key in ["annotations", "labels", "loadBalancerSourceRanges", "type"]))).filter(keys,
      size(keys) > 0)[0][0] + ''"; use one of annotations, labels, loadBalancerSourceRanges, type'''
  - expression: '(dyn(object).?spec.?connectionSecret.hasValue() ? [dyn(object).?spec.?connectionSecret.value()]
      : []).all(it, size(it.filter(key, !(key in ["annotations", "labels"]))) == 0)'
    message: unknown field spec.connectionSecret.*
    messageExpression: '''unknown field "spec.connectionSecret.'' + (dyn(object).?spec.?connectionSecret.hasValue()
      ? [dyn(object).?spec.?connectionSecret.value()] : []).map(it, it.filter(key, !(key in ["annotations",
      "labels"]))).filter(keys, size(keys) > 0)[0][0] + ''"; use one of annotations, labels'''
  - expression: '(dyn(object).?spec.hasValue() ? [dyn(object).?spec.value()] : []).all(it, has(it.image))'
    message: spec.image is required
  - expression: '(dyn(object).?spec.hasValue() ? [dyn(object).?spec.value()] : []).all(it, has(it.dbInstanceNum))'
    message: spec.dbInstanceNum is required
  - expression: '(dyn(object).?spec.hasValue() ? [dyn(object).?spec.value()] : []).all(it, has(it.storage))'
    message: spec.storage is required
  - expression: dyn(object).?spec.?imagePullSecrets.orValue([]).all(it, has(it.name))
    message: spec.imagePullSecrets[].name is required
  - expression: '(dyn(object).?spec.?sidecar.?webIdentity.hasValue() ? [dyn(object).?spec.?sidecar.?webIdentity.value()]
      : []).all(it, has(it.roleArn))'
    message: spec.sidecar.webIdentity.roleArn is required
  - expression: dyn(object).?spec.?reshard.?slots.orValue([]).all(it, has(it.first))
    message: spec.reshard.slots[].first is required
  - expression: '(dyn(object).?spec.?reshard.?switchWindow.hasValue() ? [dyn(object).?spec.?reshard.?switchWindow.value()]
      : []).all(it, has(it.start))'
    message: spec.reshard.switchWindow.start is required
  - expression: '(dyn(object).?spec.?reshard.?switchWindow.hasValue() ? [dyn(object).?spec.?reshard.?switchWindow.value()]
      : []).all(it, has(it.end))'
    message: spec.reshard.switchWindow.end is required
  - expression: '(dyn(object).?spec.?bootstrap.?adopt.hasValue() ? [dyn(object).?spec.?bootstrap.?adopt.value()]
      : []).all(it, has(it.path))'
    message: spec.bootstrap.adopt.path is required
  - expression: '(dyn(object).?spec.?bootstrap.?restore.hasValue() ? [dyn(object).?spec.?bootstrap.?restore.value()]
      : []).all(it, has(it.url))'
    message: spec.bootstrap.restore.url is required
  - expression: '(dyn(object).?spec.?bootstrap.?restore.?credentialsSecretRef.hasValue() ? [dyn(object).?spec.?bootstrap.?restore.?credentialsSecretRef.value()]
      : []).all(it, has(it.name))'
    message: spec.bootstrap.restore.credentialsSecretRef.name is required
  - expression: '(dyn(object).?spec.?backup.hasValue() ? [dyn(object).?spec.?backup.value()] : []).all(it,
      has(it.url))'
    message: spec.backup.url is required
  - expression: '(dyn(object).?spec.?backup.?credentialsSecretRef.hasValue() ? [dyn(object).?spec.?backup.?credentialsSecretRef.value()]
      : []).all(it, has(it.name))'
    message: spec.backup.credentialsSecretRef.name is required
  - expression: '(dyn(object).?spec.?auth.?passwordSecretRef.hasValue() ? [dyn(object).?spec.?auth.?passwordSecretRef.value()]
      : []).all(it, has(it.name))'
    message: spec.auth.passwordSecretRef.name is required
  - expression: '(dyn(object).?spec.?tls.hasValue() ? [dyn(object).?spec.?tls.value()] : []).all(it, has(it.secretRef))'
    message: spec.tls.secretRef is required
  - expression: '(dyn(object).?spec.?tls.?secretRef.hasValue() ? [dyn(object).?spec.?tls.?secretRef.value()]
      : []).all(it, has(it.name))'
    message: spec.tls.secretRef.name is required
  - expression: '(dyn(object).?spec.?tls.?clientCaSecretRef.hasValue() ? [dyn(object).?spec.?tls.?clientCaSecretRef.value()]
      : []).all(it, has(it.name))'
    message: spec.tls.clientCaSecretRef.name is required
  - expression: '(dyn(object).?spec.?storage.hasValue() ? [dyn(object).?spec.?storage.value()] : []).all(it,
      has(it.size) || has(it.existingClaim))'
    message: 'spec.storage: give a size, or name an existingClaim'
  - expression: '(dyn(object).?spec.?reshard.hasValue() ? [dyn(object).?spec.?reshard.value()] : []).all(it,
      has(it.dbInstanceNum) || has(it.routing) || size(it.?slots.orValue([])) > 0)'
    message: 'spec.reshard: give the target: dbInstanceNum, routing or slots'
  - expression: '(dyn(object).?spec.?backup.hasValue() ? [dyn(object).?spec.?backup.value()] : []).all(it,
      !it.url.startsWith(''s3:'') || has(it.credentialsSecretRef) || dyn(object).spec.?sidecar.?webIdentity.hasValue())'
    message: 'spec.backup: an s3:// URL needs credentialsSecretRef, or spec.sidecar.webIdentity'
  - expression: '(dyn(object).?spec.?bootstrap.?restore.hasValue() ? [dyn(object).?spec.?bootstrap.?restore.value()]
      : []).all(it, !it.url.startsWith(''s3:'') || has(it.credentialsSecretRef) || dyn(object).spec.?sidecar.?webIdentity.hasValue())'
    message: 'spec.bootstrap.restore: an s3:// URL needs credentialsSecretRef, or spec.sidecar.webIdentity'
  - expression: '(dyn(object).?spec.hasValue() ? [dyn(object).?spec.value()] : []).all(it, !it.?extraContainers.orValue([]).exists(one,
      string(dyn(one.?name.orValue(''''))).matches(''^(kiwi|router|sidecar)$'')))'
    message: 'spec.extraContainers: the store itself uses the container names kiwi, router, sidecar. Choose
      another'
  - expression: '(dyn(object).?spec.hasValue() ? [dyn(object).?spec.value()] : []).all(it, !it.?extraContainers.orValue([]).exists(portsOf,
      portsOf.?ports.orValue([]).exists(one, string(dyn(one.?containerPort.orValue(''''))).matches(''^(6379|9379|9380)$''))))'
    message: 'spec.extraContainers: the store itself uses the ports 6379, 9379, 9380. Choose another'
  - expression: '(dyn(object).?spec.hasValue() ? [dyn(object).?spec.value()] : []).all(it, !it.?extraVolumes.orValue([]).exists(one,
      string(dyn(one.?name.orValue(''''))).matches(''^(claim|run|scratch|declaration|token|connection|backups|web-identity)$'')))'
    message: 'spec.extraVolumes: the store itself uses the volume names claim, run, scratch, declaration,
      token, connection, backups, web-identity. Choose another'
  - expression: '(dyn(object).?spec.hasValue() ? [dyn(object).?spec.value()] : []).all(it, !it.?env.orValue([]).exists(one,
      string(dyn(one.?name.orValue(''''))).matches(''^(HOME|TMPDIR|RUST_LOG)$|^KIWISTORE_'')))'
    message: 'spec.env: the operator sets HOME, TMPDIR, RUST_LOG and KIWISTORE_*. For the log, use spec.logLevel'
  - expression: '(dyn(object).?spec.hasValue() ? [dyn(object).?spec.value()] : []).all(it, !it.?volumeMounts.orValue([]).exists(one,
      string(dyn(one.?mountPath.orValue(''''))).matches(''^[/.]*(kiwistore-|backups(/|$)|$)'')))'
    message: 'spec.volumeMounts: the store itself uses /, /kiwistore-* and /backups. Choose another path'
  - expression: '(dyn(object).?spec.?sidecar.hasValue() ? [dyn(object).?spec.?sidecar.value()] : []).all(it,
      !it.?env.orValue([]).exists(one, string(dyn(one.?name.orValue(''''))).matches(''^(HOME|TMPDIR|RUST_LOG)$|^KIWISTORE_'')))'
    message: 'spec.sidecar.env: the operator sets HOME, TMPDIR, RUST_LOG and KIWISTORE_*. For the log,
      use spec.logLevel'
  - expression: '(dyn(object).?spec.?sidecar.hasValue() ? [dyn(object).?spec.?sidecar.value()] : []).all(it,
      !it.?volumeMounts.orValue([]).exists(one, string(dyn(one.?mountPath.orValue(''''))).matches(''^[/.]*(kiwistore-|backups(/|$)|$)'')))'
    message: 'spec.sidecar.volumeMounts: the store itself uses /, /kiwistore-* and /backups. Choose another
      path'
  - expression: '(dyn(object).?spec.?router.hasValue() ? [dyn(object).?spec.?router.value()] : []).all(it,
      !it.?env.orValue([]).exists(one, string(dyn(one.?name.orValue(''''))).matches(''^(HOME|TMPDIR|RUST_LOG)$|^KIWISTORE_'')))'
    message: 'spec.router.env: the operator sets HOME, TMPDIR, RUST_LOG and KIWISTORE_*. For the log,
      use spec.logLevel'
  - expression: '(dyn(object).?spec.?router.hasValue() ? [dyn(object).?spec.?router.value()] : []).all(it,
      !it.?volumeMounts.orValue([]).exists(one, string(dyn(one.?mountPath.orValue(''''))).matches(''^[/.]*(kiwistore-|backups(/|$)|$)'')))'
    message: 'spec.router.volumeMounts: the store itself uses /, /kiwistore-* and /backups. Choose another
      path'
  - expression: '(dyn(object).?spec.?storage.hasValue() ? [dyn(object).?spec.?storage.value()] : []).all(it,
      !it.?labels.orValue({}).exists(key, key.matches(''^(kiwistore[.]io|(pv|volume|volume[.]beta|volume[.]alpha)[.]kubernetes[.]io)/'')))'
    message: 'spec.storage.labels: keys under kiwistore.io/ are the operator''s, and those under pv.kubernetes.io/
      and volume.*kubernetes.io/ bind the claim. Remove them'
  - expression: '(dyn(object).?spec.?storage.hasValue() ? [dyn(object).?spec.?storage.value()] : []).all(it,
      !it.?annotations.orValue({}).exists(key, key.matches(''^(kiwistore[.]io|(pv|volume|volume[.]beta|volume[.]alpha)[.]kubernetes[.]io)/'')))'
    message: 'spec.storage.annotations: keys under kiwistore.io/ are the operator''s, and those under
      pv.kubernetes.io/ and volume.*kubernetes.io/ bind the claim. Remove them'
  - expression: '(dyn(object).?spec.?connectionSecret.hasValue() ? [dyn(object).?spec.?connectionSecret.value()]
      : []).all(it, !it.?labels.orValue({}).exists(key, key.matches(''^(kiwistore[.]io|(pv|volume|volume[.]beta|volume[.]alpha)[.]kubernetes[.]io)/'')))'
    message: 'spec.connectionSecret.labels: keys under kiwistore.io/ are the operator''s, and those under
      pv.kubernetes.io/ and volume.*kubernetes.io/ bind the claim. Remove them'
  - expression: '(dyn(object).?spec.?connectionSecret.hasValue() ? [dyn(object).?spec.?connectionSecret.value()]
      : []).all(it, !it.?annotations.orValue({}).exists(key, key.matches(''^(kiwistore[.]io|(pv|volume|volume[.]beta|volume[.]alpha)[.]kubernetes[.]io)/'')))'
    message: 'spec.connectionSecret.annotations: keys under kiwistore.io/ are the operator''s, and those
      under pv.kubernetes.io/ and volume.*kubernetes.io/ bind the claim. Remove them'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: known-fields.kiwistore.io
spec:
  policyName: known-fields.kiwistore.io
  validationActions:
  - Deny
