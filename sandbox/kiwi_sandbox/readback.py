"""Reads every key back from a server, and compares two sets of keys.

An entry is a line of `kiwi-store dump`, parsed. Type `none` says that the key must be absent.

Kiwi replaces bytes that are not UTF-8 when it replies with a hash or a set. An entry that may have
been changed so is marked `lossy`, and is compared with what Kiwi would make of the expected one.
"""

import json
import math
import queue
import reprlib
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any

import redis

Address = tuple[str, int]
Entry = dict[str, Any]
Entries = Iterable[Entry] | Mapping[str, Entry]

# Kiwi spends 10 ms on each command of a connection, pipelined or not.
CONNECTIONS = 100
EXPIRY_TOLERANCE_SECONDS = 2
VECTOR_TOLERANCE = 1e-4
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}".encode().decode("latin-1")


class Client:
    """One RESP2 connection, opened when needed, that never repeats a command."""

    def __init__(
        self, address: Address, *, password: str | None = None, timeout_seconds: float = 60
    ) -> None:
        host, port = address
        self._connection: Any = redis.Connection(  # type: ignore[no-untyped-call]
            host=host,
            port=port,
            password=password,
            protocol=2,
            driver_info=None,  # Kiwi has no CLIENT SETINFO
            encoding="latin-1",
            decode_responses=True,
            socket_timeout=timeout_seconds,
            socket_connect_timeout=timeout_seconds,
        )

    def connect(self) -> None:
        self._connection.connect()

    def close(self) -> None:
        self._connection.disconnect()

    def ask(self, *command: str | float) -> Any:
        """Each character, sent or received, is one byte."""
        self._connection.send_command(*command)
        return self._connection.read_response()

    def read(self, key: str) -> Entry:
        """Takes several commands, so nothing else may write the key meanwhile."""
        kind = self.ask("TYPE", key)
        if kind != "none":
            value = self._value(kind, key)
            asked_at = time.time()
            milliseconds = self.ask("PTTL", key)
            if milliseconds != -2:  # it has not expired while we read it
                expire_at = round((asked_at + time.time()) / 2 + milliseconds / 1000)
                entry = {"key": key, "type": kind, "expire_at": None, "value": value}
                if milliseconds >= 0:
                    entry["expire_at"] = expire_at
                if kind in ("hash", "set") and _REPLACEMENT in json.dumps(
                    value, ensure_ascii=False
                ):
                    entry["lossy"] = True
                return entry
        return {"key": key, "type": "none"}

    def _value(self, kind: str, key: str) -> object:
        match kind:
            case "string":
                return self.ask("GET", key)
            case "hash":
                return dict(_pairs(self.ask("HGETALL", key)))
            case "set":
                return sorted(self.ask("SMEMBERS", key))
            case "list":
                return self.ask("LRANGE", key, 0, -1)
            case "zset":
                ranking = _pairs(self.ask("ZRANGE", key, 0, -1, "WITHSCORES"))
                return [[member, _score(score)] for member, score in ranking]
            case "vectorset":
                return self._vectors(key)
        raise redis.DataError(f"the key {key!r} has the unknown type {kind!r}")

    def _vectors(self, key: str) -> dict[str, list[float]]:
        """Only a search lists the elements, and Kiwi refuses one for more than `vector-max-k`."""
        try:
            dimension = self.ask("VDIM", key)
        except redis.ResponseError:
            if self.ask("EXISTS", key):
                raise
            return {}
        count = self.ask("VCARD", key) or 1
        elements = self.ask("VSIM", key, "VALUES", dimension, *[1] * dimension, "COUNT", count)
        return {name: list(map(float, self.ask("VEMB", key, name) or ())) for name in elements}


def _pairs(flat: list[str]) -> Iterator[tuple[str, str]]:
    return zip(flat[::2], flat[1::2], strict=True)


def _score(text: str) -> float | str:
    score = float(text)
    return score if math.isfinite(score) else str(score)


def read_server(address: Address, *, password: str | None = None) -> dict[str, Entry]:
    """Every key that can be read, by key. Raises `redis.RedisError`."""
    waiting: queue.SimpleQueue[str] = queue.SimpleQueue()
    with closing(Client(address, password=password)) as client:
        for key in set(client.ask("KEYS", "*")):
            waiting.put(key)
    found: dict[str, Entry] = {}

    def read_some(_: int) -> None:
        with closing(Client(address, password=password)) as client, suppress(queue.Empty):
            while True:
                entry = client.read(waiting.get_nowait())
                if entry["type"] != "none":  # Kiwi also lists keys that are in the wrong instance
                    found[entry["key"]] = entry

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(read_some, range(min(CONNECTIONS, waiting.qsize()))))
    return dict(sorted(found.items()))


def parse_lines(text: str) -> list[Entry]:
    """Of a dump or an `expected.jsonl`."""
    return [json.loads(line) for line in text.split("\n") if line.strip()]


def as_list(entries: Entries) -> list[Entry]:
    return list(entries.values() if isinstance(entries, Mapping) else entries)


def differences(expected: Entries, actual: Entries) -> list[str]:
    """A sentence for each key that is missing, wrong, revived, extra or given twice."""
    wanted = {entry["key"]: entry for entry in as_list(expected)}
    present = [entry for entry in as_list(actual) if entry["type"] != "none"]
    found = {entry["key"]: entry for entry in present}
    counts = Counter(entry["key"] for entry in present)
    problems = [(key, f"appears {count} times") for key, count in counts.items() if count > 1]
    for key in wanted.keys() | found.keys():
        if problem := _difference(wanted.get(key), found.get(key)):
            problems.append((key, problem))
    return [f"{key!a} {problem}" for key, problem in sorted(problems)]


def _difference(wanted: Entry | None, found: Entry | None) -> str | None:
    if wanted is None:
        return "is extra"
    if wanted["type"] == "none":
        return "has come back after it was deleted or expired" if found else None
    if found is None:
        return "is missing"
    if found["type"] != wanted["type"]:
        return f"is a {found['type']}, not a {wanted['type']}"
    if not _same_expiry(wanted["expire_at"], found["expire_at"]):
        return f"expires at {found['expire_at']}, not {wanted['expire_at']}"
    is_lossy = bool(wanted.get("lossy") or found.get("lossy"))
    return _value_difference(wanted["type"], _parts(wanted, is_lossy), _parts(found, is_lossy))


def _same_expiry(wanted: float | None, found: float | None) -> bool:
    if wanted is None or found is None:
        return wanted == found
    return abs(wanted - found) <= EXPIRY_TOLERANCE_SECONDS


def _parts(entry: Entry, is_lossy: bool) -> dict[Any, Any]:
    """The value by field, element or position."""
    value = entry["value"]
    if is_lossy and entry["type"] == "hash":
        # Fields that Kiwi's reply makes equal leave only the last one.
        fields = value if entry.get("lossy") else sorted(value)
        return {_as_replied(field): _as_replied(value[field]) for field in fields}
    if is_lossy:
        value = sorted(map(_as_replied, value))
    if isinstance(value, str):
        return {0: value}
    return value if isinstance(value, dict) else dict(enumerate(value))


def _as_replied(text: str) -> str:
    return text.encode("latin-1").decode(errors="replace").encode().decode("latin-1")


def _value_difference(kind: str, wanted: dict[Any, Any], found: dict[Any, Any]) -> str | None:
    for place in wanted | found:
        one, other = wanted.get(place), found.get(place)
        if one != other and not (kind == "vectorset" and _same_vector(one, other)):
            where = "" if kind == "string" else f" at {place!a}"
            return f"has {reprlib.repr(other)}{where}, not {reprlib.repr(one)}"
    return None


def _same_vector(one: list[float] | None, other: list[float] | None) -> bool:
    if one is None or other is None or len(one) != len(other):
        return False
    return all(
        math.isclose(a, b, rel_tol=VECTOR_TOLERANCE) for a, b in zip(one, other, strict=True)
    )
