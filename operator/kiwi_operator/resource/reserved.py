"""Names that a user's additions to a store's objects may not take, since the store needs them.

A CRD's rules cannot see into a type that is passed through. So the admission policy checks these,
and the operator does where the policy is not installed.
"""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from kiwi_model import environment
from kiwi_model.protocol import API_PORT, ENGINE_PORT, METRICS_PORT
from kiwi_operator.children import names
from kiwi_operator.resource.base import GROUP, Json

_VARIABLES = ("HOME", "TMPDIR", environment.ENGINE_LOG_LEVEL)
_PORTS = (ENGINE_PORT, API_PORT, METRICS_PORT)


class Reserved(NamedTuple):
    """`keys` lead from each item of a list to the name. With none, the names are a map's keys."""

    keys: tuple[str, ...]
    pattern: str
    advice: str

    def rule(self, field: str) -> str:
        """In CEL, for a block `it`."""
        matches = f"matches('{self.pattern}')"
        if not self.keys:
            return f"!it.?{field}.orValue({{}}).exists(key, key.{matches})"
        rule = f"it.?{field}.orValue([])"
        *lists, last = self.keys
        for key in lists:
            rule += f".exists({key}Of, {key}Of.?{key}.orValue([])"
        name = f"string(dyn(one.?{last}.orValue('')))"
        return f"!{rule}.exists(one, {name}.{matches}){')' * len(lists)}"

    def check(self, value: Any) -> Any:
        for name in _names_in(value, self.keys):
            if re.search(self.pattern, str(name)):
                raise ValueError(f"{name} is taken: {self.advice}")
        return value


def _names_in(items: Iterable[Json], keys: tuple[str, ...]) -> list[object]:
    if not keys:
        return list(items)
    found = [one[keys[0]] for one in items if isinstance(one, dict) and keys[0] in one]
    if len(keys) == 1:
        return found
    return [
        name for inner in found if isinstance(inner, list) for name in _names_in(inner, keys[1:])
    ]


def _one_of(keys: tuple[str, ...], taken: Iterable[object], what: str) -> Reserved:
    words = [str(one) for one in taken]
    advice = f"the store itself uses the {what} {', '.join(words)}. Choose another"
    return Reserved(keys, f"^({'|'.join(words)})$", advice)


CONTAINER = _one_of(("name",), names.CONTAINERS, "container names")
PORT = _one_of(("ports", "containerPort"), _PORTS, "ports")
VOLUME = _one_of(("name",), names.VOLUME_PATHS, "volume names")
VARIABLE = Reserved(
    ("name",),
    f"^({'|'.join(_VARIABLES)})$|^{environment.PREFIX}",
    f"the operator sets {', '.join(_VARIABLES)} and {environment.PREFIX}*. "
    "For the log, use spec.logLevel",
)
MOUNT_PATH = Reserved(
    ("mountPath",),
    f"^[/.]*(kiwistore-|{names.BACKUP_MOUNT.lstrip('/')}(/|$)|$)",
    f"the store itself uses /, /kiwistore-* and {names.BACKUP_MOUNT}. Choose another path",
)
METADATA_KEY = Reserved(
    (),
    f"^({GROUP}|(pv|volume|volume.beta|volume.alpha).kubernetes.io)/".replace(".", "[.]"),
    f"keys under {GROUP}/ are the operator's, and those under pv.kubernetes.io/ and "
    "volume.*kubernetes.io/ bind the claim. Remove them",
)

# For the policy: each block's fields. `spec` has the same checks in its types.
BY_FIELD = (
    ("spec", "extraContainers", CONTAINER),
    ("spec", "extraContainers", PORT),
    ("spec", "extraVolumes", VOLUME),
    *(
        (block, field, reserved)
        for block in ("spec", "spec.sidecar", "spec.router")
        for field, reserved in (("env", VARIABLE), ("volumeMounts", MOUNT_PATH))
    ),
    *(
        (block, field, METADATA_KEY)
        for block in ("spec.storage", "spec.connectionSecret")
        for field in ("labels", "annotations")
    ),
)
