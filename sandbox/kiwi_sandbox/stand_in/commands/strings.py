"""Strings and counters."""

from collections import defaultdict
from contextlib import suppress

from kiwi_sandbox.stand_in.commands.keys import MILLISECOND, SECOND, checked_expiry
from kiwi_sandbox.stand_in.commands.table import Session, command
from kiwi_sandbox.stand_in.records import Key, WrongTypeError, now_microseconds
from kiwi_sandbox.stand_in.resp import INTEGERS, CommandError, integer, lossy, pairs
from kiwi_sidecar.native.database import Change, Database


@command()
def get(session: Session, name: bytes) -> object:
    return session.key(name).string()


@command()
def set_(session: Session, name: bytes, value: bytes) -> object:
    session.key(name).set_string(value)
    return "OK"


def _set_expiring(key: Key, microseconds: int, value: bytes, *, asker: str) -> str:
    if microseconds <= 0:
        raise CommandError(f"ERR invalid expire time in {asker}")
    overflow = "TTL overflow when converting to microseconds"
    key.set_string(value, expiry=checked_expiry(now_microseconds() + microseconds, overflow))
    return "OK"


@command()
def setex(session: Session, name: bytes, seconds: bytes, value: bytes) -> object:
    return _set_expiring(session.key(name), integer(seconds) * SECOND, value, asker="setex")


@command()
def psetex(session: Session, name: bytes, milliseconds: bytes, value: bytes) -> object:
    microseconds = integer(milliseconds) * MILLISECOND
    if microseconds not in INTEGERS:
        microseconds = 0
    return _set_expiring(session.key(name), microseconds, value, asker="psetex")


@command()
def setnx(session: Session, name: bytes, value: bytes) -> object:
    key = session.key(name)
    if not key.live:
        key.set_string(value)
    return int(not key.live)


@command(bare_wrong_type=True)
def getset(session: Session, name: bytes, value: bytes) -> object:
    key = session.key(name)
    old = key.string()
    key.set_string(value)
    return old and lossy(old)


def _string_or_none(key: Key) -> bytes | None:
    with suppress(WrongTypeError):
        return key.string()
    return None


@command()
def mget(session: Session, first: bytes, *others: bytes) -> object:
    return [_string_or_none(session.key(name)) for name in (first, *others)]


@command()
def mset(session: Session, *arguments: bytes) -> object:
    batches: defaultdict[Database, list[Change]] = defaultdict(list)
    for name, value in pairs("mset", arguments):
        key = session.key(name)
        batches[key.instance.database].append(key.string_change(value))
    for database, batch in batches.items():
        database.write(batch)
    return "OK"


@command(bare_wrong_type=True)
def strlen(session: Session, name: bytes) -> object:
    return len(session.key(name).string() or b"")


@command(bare_wrong_type=True)
def append(session: Session, name: bytes, more: bytes) -> object:
    key = session.key(name)
    value = (key.string() or b"") + more
    key.set_string(value, expiry=key.expiry)
    return len(value)


def _add(key: Key, amount: int) -> int:
    old = key.string()
    total = amount + (0 if old is None else integer(old))
    if total not in INTEGERS:
        raise CommandError("ERR increment or decrement would overflow")
    key.set_string(b"%d" % total, expiry=key.expiry)
    return total


@command()
def incr(session: Session, name: bytes) -> object:
    return _add(session.key(name), 1)


@command()
def decr(session: Session, name: bytes) -> object:
    return _add(session.key(name), -1)


@command()
def incrby(session: Session, name: bytes, amount: bytes) -> object:
    return _add(session.key(name), integer(amount))


@command()
def decrby(session: Session, name: bytes, amount: bytes) -> object:
    return _add(session.key(name), -integer(amount))
