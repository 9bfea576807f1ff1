"""An instance's live keys as the lines of `kiwi-store dump`.

A line has `key`, `type`, `expire_at` (Unix seconds or null) and `value`. Each character of a string
stands for one byte. JSON has no infinity, so such a score is the string "inf" or "-inf".
"""

from kiwi_sidecar.kiwi import rows, values  # isort: skip

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from kiwi_sidecar.kiwi import families
from kiwi_sidecar.rocks.database import Database


def entries(
    database: Database,
    *,
    incarnation: int,
    now_microseconds: int,
    keep: Callable[[bytes], bool] | None = None,
) -> Iterator[dict[str, Any]]:
    """Those whose key `keep` accepts. Exhaust or close it before closing the database."""
    # A refusal's traceback would keep RocksDB's iterator open until after the database has closed.
    with closing(database.rows(families.META)) as metas:
        for row_key, meta in metas:
            if not rows.is_well_formed(families.META, row_key, len(row_key)):
                raise values.unknown_format(f"the row key {row_key!r} in {database.path}")
            user_key = rows.user_key_of(families.META, row_key)
            if keep and not keep(user_key):
                continue
            values.require_known_meta(user_key, meta)
            if rows.is_live(meta, len(meta), now_microseconds):
                expiry = rows.expiry_of(meta, len(meta))
                yield {
                    "key": _text(user_key),
                    "type": rows.TYPE_NAMES[meta[0]],
                    "expire_at": expiry // 1_000_000 if expiry else None,
                    "value": _value(values.Collection(database, user_key, meta, incarnation)),
                }


def _text(raw: bytes) -> str:
    return raw.decode("latin-1")


def _value(stored: values.Collection) -> object:
    match stored.meta[0]:
        case rows.STRING:
            return _text(values.string_of(stored.meta))
        case rows.HASH:
            return {_text(field): _text(value) for field, value in stored.fields().items()}
        case rows.SET:
            return sorted(map(_text, stored.members()))
        case rows.LIST:
            return list(map(_text, stored.elements()))
        case rows.ZSET:
            return [
                [_text(member), score if math.isfinite(score) else str(score)]
                for member, score in stored.ranking()
            ]
        case _:
            return {_text(element): vector for element, vector in stored.vectors().items()}
