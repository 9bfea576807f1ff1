"""Commands about the connection itself, which need no engine."""

import re
import time
from itertools import islice

from kiwi_model.topology.hashing import redis_slot
from kiwi_sidecar.router import numbers, resp
from kiwi_sidecar.router.errors import Rejection, quote, wrong_arity
from kiwi_sidecar.router.execution.session import Session

REDIS_VERSION = "7.2.4"  # whose replies we give; clients choose their commands by it
_LONGEST_NAME_BYTES = 1024
_PRINTABLE = re.compile(rb"[!-~]*")


def _log_in(session: Session, user: bytes, given: bytes) -> None:
    if user != b"default" or not session.context.accepts(given):
        raise Rejection("WRONGPASS invalid username-password pair or user is disabled.")
    session.has_logged_in = True


def auth(session: Session, *words: bytes) -> bytes:
    if len(words) > 2:
        raise Rejection("ERR syntax error")
    if len(words) == 1 and session.context.password is None:
        raise Rejection(
            "ERR AUTH <password> called without any password configured for the default user. "
            "Are you sure your configuration is correct?"
        )
    _log_in(session, *[b"default", *words][-2:])
    return resp.OK


def hello(session: Session, *words: bytes) -> bytes:
    protocol, name, login, options = session.protocol, session.name, None, iter(words[1:])
    if words:
        protocol = numbers.integer(
            words[0], "ERR Protocol version is not an integer or out of range"
        )
        if protocol not in (2, 3):
            raise Rejection("NOPROTO unsupported protocol version")
    for option in options:
        match option.upper(), *islice(options, 2 if option.upper() == b"AUTH" else 1):
            case b"AUTH", bytes(user), bytes(given):
                login = user, given
            case b"SETNAME", bytes(name):
                _check_name(name, "Client names")
            case _:
                raise Rejection(b"ERR Syntax error in HELLO option '%b'" % quote(option))
    if login:
        _log_in(session, *login)
    if not session.has_logged_in:
        raise Rejection(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the "
            "HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and "
            "select the RESP protocol version at the same time"
        )
    session.protocol, session.name = protocol, name
    fields = {
        b"server": resp.bulk(b"kiwi"),
        b"version": resp.bulk(REDIS_VERSION.encode()),
        b"proto": resp.integer(protocol),
        b"id": resp.integer(session.number),
        b"mode": resp.bulk(b"standalone"),
        b"role": resp.bulk(b"master"),
        b"modules": resp.EMPTY_ARRAY,
    }
    return resp.mapping(fields, protocol)


def ping(session: Session, *words: bytes) -> bytes:
    if len(words) > 1:
        raise wrong_arity("ping")
    return resp.bulk(words[0]) if words else b"+PONG\r\n"


def echo(session: Session, text: bytes) -> bytes:
    return resp.bulk(text)


def time_(session: Session) -> bytes:
    return resp.pack(map(numbers.text_of, divmod(time.time_ns() // 1000, 1_000_000)))


def quit_(session: Session, *words: bytes) -> bytes:
    session.has_quit = True
    return resp.OK


def reset(session: Session) -> bytes:
    session.unwatch()
    session.transaction, session.protocol, session.name = None, 2, b""
    session.has_logged_in = session.context.password is None
    return b"+RESET\r\n"


def select(session: Session, index: bytes) -> bytes:
    if numbers.integer(index):
        raise Rejection("ERR DB index is out of range")
    return resp.OK


def readonly(session: Session) -> bytes:
    """It allows reads from a replica, and so changes nothing. valkey-cli insists on it."""
    return resp.OK


def _check_name(name: bytes, what: str) -> None:
    if len(name) > _LONGEST_NAME_BYTES:
        raise Rejection(f"ERR a client's name is over {_LONGEST_NAME_BYTES} bytes")
    if not _PRINTABLE.fullmatch(name):
        raise Rejection(f"ERR {what} cannot contain spaces, newlines or special characters.")


def client(session: Session, action: bytes, *words: bytes) -> bytes:
    match action.lower(), *words:
        case (b"id",):
            return resp.integer(session.number)
        case (b"getname",):
            return resp.optional(session.name or None, session.protocol)
        case (b"info",):
            return resp.verbatim(session.describe(), session.protocol)
        case (b"list",):
            lines = (describe() for describe in session.context.sessions.values())
            return resp.verbatim(b"".join(lines), session.protocol)
        case b"setname", bytes(name):
            _check_name(name, "Client names")
            session.name = name
        case b"setinfo", bytes(field), bytes(text):
            if field.lower() not in session.library:
                raise Rejection(b"ERR Unrecognized option '%b'" % quote(field))
            _check_name(text, field.decode())
            session.library[field.lower()] = text
        case _:
            raise Rejection("ERR CLIENT LIST takes no filters here")
    return resp.OK


def cluster(session: Session, action: bytes, *words: bytes) -> bytes:
    if action.lower() != b"keyslot":
        raise Rejection("ERR This instance has cluster support disabled")
    return resp.integer(redis_slot(words[0]))
