"""CEL rules. The API server enforces them, so they hold while the operator is away.

None counts on a required field being there: `known_fields` checks that, after these.
"""

import json

from kiwi_model import latency_cpu
from kiwi_model.backup.location import URL_PATTERN
from kiwi_model.command_names import DISABLEABLE
from kiwi_model.settings import USER_SETTINGS
from kiwi_operator.resource.base import MANAGER_LABEL, STORE_LABEL, Json

# A pod's revision label is the StatefulSet's name plus 11 characters, and may have 63.
MAX_NAME_LENGTH = 52

# Such as an adoption with the wrong count: there is no manifest to correct the spec to.
_REFUSED_BEFORE_ANY_DATA = (
    "oldSelf.?status.?phase.orValue('') == 'Refused' && !oldSelf.?status.?storeId.hasValue()"
)


def validations(*rules: Json) -> Json:
    return {"x-kubernetes-validations": list(rules)}


def _only_follows_reshard(field: str, *, verb: str) -> Json:
    old, new = f"oldSelf.spec.{field}", f"self.spec.{field}"
    on_disk = f"oldSelf.status.manifest.{field}"
    message = (
        f"cannot change {field} from {verb} to {verb}: stored keys would become unreachable. "
        f"Use spec.reshard to move the data: keep {field}: {verb} and add "
        f"reshard: {{{field}: {verb}}}. The only edit allowed is to the value in "
        f"status.manifest.{field}"
    )
    return {
        "rule": (
            f"!has({new}) || (has({old}) && {new} == {old})"
            " || (oldSelf.?status.?manifest.hasValue()"
            f" ? {new} == {on_disk} : {_REFUSED_BEFORE_ANY_DATA})"
        ),
        "messageExpression": f"'{message}'.format([{old}, {new}, {old}, {new}])",
        "fieldPath": f".spec.{field}",
    }


def _fixed_while_serving(field: str) -> Json:
    old, new = f"oldSelf.spec.storage.{field}", f"self.spec.storage.{field}"
    return {
        "rule": (
            "!has(self.spec.storage) || !has(oldSelf.spec.storage)"
            f" || (has({old}) ? has({new}) && {new} == {old} : !has({new}))"
            " || !oldSelf.?status.?conditions.hasValue()"
            " || !oldSelf.status.conditions.exists(c, c.type == 'Ready' && c.status != 'False')"
        ),
        "message": (
            f"cannot change {field} while the store is serving: its data is on its present claim. "
            "To move it, set spec.stopped, copy the volume, and name the copy in existingClaim"
        ),
        "fieldPath": f".spec.storage.{field}",
    }


_NAME = {
    "rule": (
        f"self.metadata.name.size() <= {MAX_NAME_LENGTH}"
        " && self.metadata.name.matches('^[a-z][-a-z0-9]*$')"
    ),
    "message": (
        f"metadata.name must have at most {MAX_NAME_LENGTH} characters, start with a letter and "
        "have no dots, because it also names a Service and a StatefulSet"
    ),
}

# Going back to the claim's real size is allowed, so that a failed growth can be reverted.
_SIZE_ONLY_GROWS = {
    "rule": (
        "!self.spec.?storage.?size.hasValue() || !oldSelf.spec.?storage.?size.hasValue()"
        " || !isQuantity(self.spec.storage.size)"
        " || (has(self.spec.storage.existingClaim) && (!has(oldSelf.spec.storage.existingClaim)"
        " || self.spec.storage.existingClaim != oldSelf.spec.storage.existingClaim))"
        " || [oldSelf.spec.storage.size, oldSelf.?status.?claimSize.orValue("
        "oldSelf.spec.storage.size)]"
        ".exists(least, !quantity(self.spec.storage.size).isLessThan(quantity(least)))"
    ),
    "messageExpression": (
        "'cannot shrink the volume from %s to %s: the size only grows'"
        ".format([oldSelf.spec.storage.size, self.spec.storage.size])"
    ),
    "fieldPath": ".spec.storage.size",
}

_BACKUP_CLAIM_IS_ANOTHER = {
    "rule": (
        "!self.spec.?sidecar.?backupClaim.hasValue() || self.spec.sidecar.backupClaim"
        " != self.spec.?storage.?existingClaim.orValue(self.metadata.name + '-data')"
    ),
    "message": "is the store's own claim: a backup there would be lost with the data",
    "fieldPath": ".spec.sidecar.backupClaim",
}

ROOT = validations(
    _NAME,
    _only_follows_reshard("dbInstanceNum", verb="%d"),
    _only_follows_reshard("routing", verb="%s"),
    _SIZE_ONLY_GROWS,
    _BACKUP_CLAIM_IS_ANOTHER,
    _fixed_while_serving("existingClaim"),
    _fixed_while_serving("storageClassName"),
)

# A unit is required: `10` and `10m` are valid quantities, and never what was meant.
BYTE_SIZE = validations(
    {
        "rule": "self.matches('^([1-9][0-9]*([.][0-9]+)?|0[.][1-9][0-9]*)([KMGTP]i|[kMGTP])$')",
        "message": "must be a number and a unit with no B, such as 512Mi, 10Gi or 1T",
    }
)

LATENCY_CPU = validations(
    {
        "rule": f"type(self) == int ? self >= 0 : self.matches('{latency_cpu.PATTERN}')",
        "message": latency_cpu.SPELLING,
    }
) | {"maxLength": 16}

TIME_OF_DAY = validations(
    {
        "rule": "self.matches('^([01][0-9]|2[0-3]):[0-5][0-9]$')",
        "message": 'must be from "00:00" to "23:59", with two digits for the hour',
    }
)

STORAGE = validations(
    {
        "rule": "!has(self.storageClassName) || !has(self.existingClaim)",
        "message": "an existingClaim has its own storage class: remove storageClassName",
    },
)

NO_VOLUME = "give a size, or name an existingClaim"
NO_TARGET = "give the target: dbInstanceNum, routing or slots"
NO_CREDENTIALS = "an s3:// URL needs credentialsSecretRef, or spec.sidecar.webIdentity"
_HAS_CREDENTIALS = (
    "!it.url.startsWith('s3:') || has(it.credentialsSecretRef)"
    " || dyn(object).spec.?sidecar.?webIdentity.hasValue()",
    NO_CREDENTIALS,
)

# What a block, `it`, must have beside its required fields. These go into the admission policy.
NEEDS = {
    "spec.storage": ("has(it.size) || has(it.existingClaim)", NO_VOLUME),
    # Without this, a block holding only an approval would ask for the top level's topology.
    "spec.reshard": (
        "has(it.dbInstanceNum) || has(it.routing) || size(it.?slots.orValue([])) > 0",
        NO_TARGET,
    ),
    "spec.backup": _HAS_CREDENTIALS,
    "spec.bootstrap.restore": _HAS_CREDENTIALS,
}

SLOT_CHOICE = validations(
    {
        "rule": "!has(self.first) || !has(self.last) || self.first <= self.last",
        "message": "last is below first",
    }
)

SWITCH_WINDOW = validations(
    {
        "rule": "!has(self.start) || !has(self.end) || self.start != self.end",
        "message": "start and end must differ; to switch at any time, remove switchWindow",
    }
)

ADOPT_PATH = validations(
    {
        "rule": "!self.matches('^/|(^|/)[.][.](/|$)')",
        "message": "must be relative to the claim's root and stay inside it, such as kiwi_data/db",
    }
)

BOOTSTRAP = validations(
    {"rule": "!has(self.adopt) || !has(self.restore)", "message": "give adopt or restore, not both"}
)

_URL = {
    "rule": f"self.matches('{URL_PATTERN}') && !self.matches('/[.][.]?(/|$)|[[:cntrl:]]| $')",
    "message": (
        "must be s3://BUCKET/PREFIX or local:///DIRECTORY. "
        "An endpoint, a region and keys go in the Secret of credentialsSecretRef"
    ),
}
RESTORE_URL = validations(_URL)
# These are all the places that a pod can write to, unless it is given another volume.
BACKUP_URL = validations(
    _URL,
    {
        "rule": "!self.matches('^local:/+(kiwistore-|(dev|proc|run|var/+run)(/|$))')",
        "message": (
            "a backup there would be lost with the pod or with the store's own volume. Use s3://, "
            "or name another claim in spec.sidecar.backupClaim and use local:///backups"
        ),
    },
)

SCHEDULE = validations(
    {
        "rule": (
            "self.matches('^(@(hourly|daily|weekly|monthly|yearly)"
            "|([-0-9*/,]+ +){2}([-0-9A-Za-z*/,#]+ +){2}[-0-9A-Za-z*/,#]+)$')"
        ),
        "message": (
            'must be five cron fields, such as "30 2 * * *", or one of @hourly, @daily, @weekly, '
            "@monthly and @yearly. A time zone goes in timeZone"
        ),
    }
)

_SETTINGS = json.dumps(sorted(USER_SETTINGS))
CONFIG = validations(
    {
        "rule": f"self.all(key, key in {_SETTINGS})",
        "messageExpression": (
            "'%s is not a Kiwi setting that a store may set; "
            "kubectl explain kiwistore.spec.config lists them'"
            f".format([self.filter(key, !(key in {_SETTINGS}))[0]])"
        ),
    }
)

COMMAND_TO_DISABLE = validations(
    {
        "rule": f"self.lowerAscii() in {json.dumps(sorted(DISABLEABLE))}",
        "messageExpression": (
            "'%s is not a command that can be disabled: check its spelling. Give one name in each "
            "item, with no subcommand, and none that clients need to connect'.format([self])"
        ),
    }
)

EXTRA_LABELS = validations(
    {
        "rule": f"!('{STORE_LABEL}' in self) && !('{MANAGER_LABEL}' in self)",
        "message": f"the operator sets {STORE_LABEL} and {MANAGER_LABEL}: remove them",
    }
)
