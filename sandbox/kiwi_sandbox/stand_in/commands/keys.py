"""Commands for keys of any type: deleting, expiring and listing them."""

from collections.abc import Iterable, Iterator
from itertools import islice

from kiwi_sandbox.stand_in.commands.table import Position, Session, command
from kiwi_sandbox.stand_in.records import Key, now_microseconds, require_known_meta
from kiwi_sandbox.stand_in.resp import SYNTAX_ERROR, CommandError, integer, scan_options
from kiwi_sidecar.formats import families
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.router.patterns import glob

SECOND, MILLISECOND = 1_000_000, 1000
FLUSH_BATCH = 1000
INVALID_CURSOR = "ERR invalid cursor"


def checked_expiry(microseconds: int, what: str) -> int:
    if microseconds >= 2**64:
        raise CommandError(f"ERR Invalid format: {what}")
    return microseconds


@command()
def del_(session: Session, first: bytes, *others: bytes) -> object:
    return sum(session.key(name).delete() for name in (first, *others))


@command()
def exists(session: Session, first: bytes, *others: bytes) -> object:
    return sum(bool(session.key(name).live) for name in (first, *others))


@command()
def type_(session: Session, name: bytes) -> object:
    meta = session.key(name).live
    return rows.TYPE_NAMES[meta[0]] if meta else "none"


def _time_left(key: Key, unit: int) -> int:
    if not key.live:
        return -2
    return max(key.expiry - now_microseconds(), 0) // unit if key.expiry else -1


@command()
def ttl(session: Session, name: bytes) -> object:
    return _time_left(session.key(name), SECOND)


@command()
def pttl(session: Session, name: bytes) -> object:
    return _time_left(session.key(name), MILLISECOND)


def _expire_in(key: Key, microseconds: int, unit_name: str) -> int:
    if microseconds <= 0:  # where Redis would delete the key
        return 0
    expiry = checked_expiry(now_microseconds() + microseconds, f"TTL {unit_name} overflow")
    return int(key.set_expiry(expiry))


@command()
def expire(session: Session, name: bytes, seconds: bytes) -> object:
    return _expire_in(session.key(name), integer(seconds) * SECOND, "seconds")


@command()
def pexpire(session: Session, name: bytes, milliseconds: bytes) -> object:
    if integer(milliseconds) < 0:
        raise CommandError("ERR invalid expire time in pexpire")
    return _expire_in(session.key(name), integer(milliseconds) * MILLISECOND, "milliseconds")


def _expire_at(key: Key, microseconds: int) -> int:
    if microseconds <= 0:
        raise CommandError("ERR Invalid format: Invalid Unix timestamp")
    return int(key.set_expiry(checked_expiry(microseconds, "Unix timestamp overflow")))


@command()
def expireat(session: Session, name: bytes, seconds: bytes) -> object:
    return _expire_at(session.key(name), integer(seconds) * SECOND)


@command()
def pexpireat(session: Session, name: bytes, milliseconds: bytes) -> object:
    return _expire_at(session.key(name), integer(milliseconds) * MILLISECOND)


@command()
def persist(session: Session, name: bytes) -> object:
    key = session.key(name)
    return int(key.expiry and key.set_expiry(0))


def _walk(session: Session, start: Position) -> Iterator[tuple[Position, bytes]]:
    """Every meta row, dead or misplaced ones included."""
    first, start_row = start
    for number, instance in enumerate(session.storage.instances[first:], first):
        for row, meta in instance.database.rows(families.META, start_row):
            yield (number, row), meta
        start_row = b""


def _names(
    metas: Iterable[tuple[Position, bytes]], pattern: bytes, kind: bytes | None = None
) -> Iterator[bytes]:
    matches, now = glob(pattern), now_microseconds()
    for (_, row), meta in metas:
        name = rows.user_key_of(families.META, row)
        require_known_meta(name, meta)
        is_of_kind = kind is None or kind.lower() == rows.TYPE_NAMES[meta[0]].encode()
        if is_of_kind and rows.is_live(meta, len(meta), now) and matches(name):
            yield name


@command()
def keys(session: Session, pattern: bytes) -> object:
    return sorted(_names(_walk(session, (0, b"")), pattern))


@command()
def scan(session: Session, cursor: bytes, *arguments: bytes) -> object:
    start = session.cursors.position_of(integer(cursor, least=0, error=INVALID_CURSOR))
    options = scan_options(arguments, b"MATCH", b"COUNT", b"TYPE")
    if (count := integer(options.get(b"COUNT", b"10"))) < 1:
        raise CommandError(SYNTAX_ERROR)
    if start is None:
        raise CommandError(INVALID_CURSOR)
    metas = _walk(session, start)
    page = list(_names(islice(metas, count), options.get(b"MATCH", b"*"), options.get(b"TYPE")))
    following = next(metas, None)
    return [b"%d" % (session.cursors.remember(following[0]) if following else 0), page]


@command()
def flushall(session: Session) -> object:
    """Row by row through the WAL, and the meta rows first."""
    for instance in session.storage.instances:
        for family in range(len(families.FAMILIES)):
            doomed = instance.database.rows(family)
            while batch := [(family, row, None) for row, _ in islice(doomed, FLUSH_BATCH)]:
                instance.database.write(batch)
    return "OK"


@command()
def flushdb(session: Session) -> object:
    return flushall(session)
