"""Sets. They are stored exactly, but most replies lose bytes that are not UTF-8."""

from kiwi_sandbox.stand_in.commands.table import Session, command
from kiwi_sandbox.stand_in.records import Draft
from kiwi_sandbox.stand_in.resp import CommandError, integer, lossy, scan_options
from kiwi_sidecar.formats.families import SET_DATA
from kiwi_sidecar.native.kiwi import rows


def _set(session: Session, name: bytes) -> Draft:
    return Draft(session.key(name), rows.SET)


@command()
def sadd(session: Session, name: bytes, first: bytes, *others: bytes) -> object:
    draft = _set(session, name)
    added = sum(draft.add(SET_DATA, member) for member in (first, *others))
    draft.commit()
    return added


@command()
def srem(session: Session, name: bytes, first: bytes, *others: bytes) -> object:
    return _set(session, name).commit_without(SET_DATA, (first, *others))


@command()
def scard(session: Session, name: bytes) -> object:
    if count := _set(session, name).meta.count:
        return count
    raise CommandError(f"ERR Key not found: {lossy(name).decode()}")


@command()
def sismember(session: Session, name: bytes, member: bytes) -> object:
    return int(_set(session, name).row(SET_DATA, member) is not None)


@command()
def smembers(session: Session, name: bytes) -> list[bytes]:
    return [lossy(member) for member in _set(session, name).stored.members()]


@command(bare_wrong_type=True)
def smismember(session: Session, name: bytes, first: bytes, *others: bytes) -> object:
    return [sismember(session, name, member) for member in (first, *others)]


@command()
def sscan(session: Session, name: bytes, cursor: bytes, *arguments: bytes) -> object:
    """It keeps every byte. Its cursor is an index."""
    start = integer(cursor, least=0)
    stop = start + integer(scan_options(arguments, b"COUNT").get(b"COUNT", b"10"), least=1)
    members = sorted(_set(session, name).stored.members())
    return [b"%d" % (stop if stop < len(members) else 0), members[start:stop]]
