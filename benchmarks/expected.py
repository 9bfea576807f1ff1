"""Reads a sample of keys from a server, and compares them with what was generated."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from benchmarks.shapes import Fate, Group
from kiwi_sandbox.readback import Client
from kiwi_sidecar.native.kiwi import rows

_MEMBERS_READ = 3


class WrongDataError(Exception):
    pass


def require(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise WrongDataError(f"{what} is {found!r:.200}, not {expected!r:.200}")


def spread(numbers: np.ndarray, count: int) -> list[int]:
    """From the first to the last."""
    places = np.linspace(0, len(numbers) - 1, min(count, len(numbers)), dtype=int)
    return numbers[places].tolist()


def check_keys(
    client: Client, group: Group, numbers: Iterable[int], *, has_vectors: bool = True
) -> None:
    """A server without vector sets holds them as hashes."""
    kind = rows.HASH if group.kind == rows.VECTOR_SET and not has_vectors else group.kind
    for number in numbers:
        one = np.array([number])
        key, fate = _text(group.names(one)[0]), group.fates(one)[0]
        if fate >= Fate.EXPIRED:
            require(f"TYPE {key}", client.ask("TYPE", key), "none")
            continue
        require(f"whether {key} expires", client.ask("TTL", key) > 0, fate == Fate.EXPIRING)
        for (name, *arguments), expected in _questions(group, kind, one):
            found = client.ask(name, key, *arguments)
            if name == "VEMB":
                found = np.array(found, np.float32).tolist()
            require(f"{name} {key} {arguments}", found, expected)


def _questions(group: Group, kind: int, one: np.ndarray) -> Iterable[tuple[tuple[Any, ...], Any]]:
    if kind == rows.STRING:
        yield ("GET",), _text(group.values(one)[0])
        return
    counters = {rows.HASH: "HLEN", rows.SET: "SCARD", rows.LIST: "LLEN", rows.ZSET: "ZCARD"}
    yield (counters.get(kind, "VCARD"),), group.members
    names, values, scores = group.member_names(one), group.values(one), group.scores(one)
    ranking = np.argsort(scores, kind="stable")
    for place in spread(np.arange(group.members), _MEMBERS_READ):
        name = _text(names[place])
        if kind == rows.HASH:
            yield ("HGET", name), _text(values[place])
        elif kind == rows.SET:
            yield ("SISMEMBER", name), 1
        elif kind == rows.LIST:
            yield ("LINDEX", place), _text(values[place])
        elif kind == rows.ZSET:
            yield ("ZSCORE", name), str(scores[place])
            yield ("ZRANGE", place, place), [_text(names[ranking[place]])]
        else:
            yield ("VEMB", name), values[place].view(np.float32).tolist()


def _text(row: np.ndarray) -> str:
    return row.tobytes().decode("latin-1")
