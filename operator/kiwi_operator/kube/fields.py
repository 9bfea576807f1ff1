"""Reads back what we last applied, from the API server's own record of who set which field.

If that equals what we want, no write is needed. A field that somebody else has since changed is
no longer ours, and one that we no longer want still is, so both show as a difference.
"""

import json
from typing import Any

from kiwi_operator.resource.base import MANAGER, Json


def our_records(live: Json) -> list[Json]:
    return [
        record
        for record in live["metadata"].get("managedFields", ())
        if (record.get("manager"), record.get("operation")) == (MANAGER, "Apply")
    ]


def applied_fields(live: Json) -> Json:
    records = our_records(live)
    return dict(_extract(live, records[0]["fieldsV1"])) if records else {}


def is_applied(wanted: Json, live: Json) -> bool:
    """The fields that name an object have no owner."""
    metadata = _without(wanted["metadata"], "name", "namespace")
    return applied_fields(live) == _without(wanted, "apiVersion", "kind") | {"metadata": metadata}


def _without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def _extract(value: Any, fields: Json) -> Any:
    members = _without(fields, ".")
    if not members:
        return value
    if isinstance(value, dict):
        return {
            name: _extract(child, members[f"f:{name}"])
            for name, child in value.items()
            if f"f:{name}" in members
        }
    # Every list that we apply is either atomic, and has no members, or keyed, as in `k:{"name":…}`.
    keyed = [(json.loads(key.removeprefix("k:")), below) for key, below in members.items()]
    return [
        _extract(item, below)
        for item in value
        for key, below in keyed
        if key.items() <= item.items()
    ]
