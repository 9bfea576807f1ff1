"""Hashes. They are stored exactly, but most replies lose bytes that are not UTF-8."""

from kiwi_sandbox.stand_in.commands.table import Session, command
from kiwi_sandbox.stand_in.records import Draft
from kiwi_sandbox.stand_in.resp import INTEGERS, CommandError, integer, lossy, pairs, scan_options
from kiwi_sidecar.formats.families import HASH_DATA
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.router.patterns import glob


def _hash(session: Session, name: bytes) -> Draft:
    return Draft(session.key(name), rows.HASH)


def _put(session: Session, name: bytes, fields: list[tuple[bytes, bytes]]) -> int:
    draft = _hash(session, name)
    added = sum(draft.add(HASH_DATA, field, value) for field, value in fields)
    draft.commit()
    return added


@command()
def hset(session: Session, name: bytes, *arguments: bytes) -> object:
    """Unlike HMSET, it writes each field in a batch of its own."""
    return sum(_put(session, name, [pair]) for pair in pairs("hset", arguments))


@command()
def hmset(session: Session, name: bytes, *arguments: bytes) -> object:
    _put(session, name, pairs("hmset", arguments))
    return "OK"


@command()
def hsetnx(session: Session, name: bytes, field: bytes, value: bytes) -> object:
    return 0 if hexists(session, name, field) else _put(session, name, [(field, value)])


@command()
def hincrby(session: Session, name: bytes, field: bytes, amount: bytes) -> object:
    total = integer(amount)
    if (old := _hash(session, name).element(HASH_DATA, field)) is not None:
        total += integer(old, error="ERR hash value is not an integer")
    if total not in INTEGERS:
        raise CommandError("ERR Option is none: integer overflow")
    _put(session, name, [(field, b"%d" % total)])
    return total


@command()
def hdel(session: Session, name: bytes, first: bytes, *others: bytes) -> object:
    return _hash(session, name).commit_without(HASH_DATA, (first, *others))


@command()
def hget(session: Session, name: bytes, field: bytes) -> object:
    value = _hash(session, name).element(HASH_DATA, field)
    return value and lossy(value)


@command()
def hmget(session: Session, name: bytes, first: bytes, *others: bytes) -> object:
    return [hget(session, name, field) for field in (first, *others)]


@command()
def hexists(session: Session, name: bytes, field: bytes) -> object:
    return int(hget(session, name, field) is not None)


@command()
def hlen(session: Session, name: bytes) -> object:
    return _hash(session, name).meta.count


@command()
def hgetall(session: Session, name: bytes) -> list[bytes]:
    return [lossy(part) for pair in _hash(session, name).stored.fields().items() for part in pair]


@command()
def hkeys(session: Session, name: bytes) -> object:
    return hgetall(session, name)[::2]


@command()
def hvals(session: Session, name: bytes) -> object:
    return hgetall(session, name)[1::2]


@command()
def hscan(session: Session, name: bytes, cursor: bytes, *arguments: bytes) -> object:
    """It keeps every byte. Unlike Kiwi, it gives all fields in one page."""
    matches = glob(scan_options(arguments, b"MATCH", b"COUNT").get(b"MATCH", b"*"))
    fields = _hash(session, name).stored.fields()
    return [b"0", [part for pair in fields.items() if matches(pair[0]) for part in pair]]
