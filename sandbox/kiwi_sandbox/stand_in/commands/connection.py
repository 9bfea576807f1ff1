"""Logging in, choosing the protocol, and what clients ask when they connect."""

import hmac
from itertools import islice

from kiwi_sandbox.stand_in.commands.table import Session, command
from kiwi_sandbox.stand_in.resp import CommandError, lossy, wrong_arity


def _check_password(session: Session, user: bytes, password: bytes, *, asker: str) -> None:
    wanted = session.config.password
    if user == b"default" and wanted is None:
        raise CommandError(f"ERR {asker} called without any password configured")
    if user != b"default" or not hmac.compare_digest(password, wanted or b""):
        raise CommandError("WRONGPASS invalid username-password pair or user is disabled.")


@command(needs_login=False)
def ping(session: Session, message: bytes | None = None) -> object:
    return "PONG" if message is None else message


@command(needs_login=False)
def auth(session: Session, password: bytes, second: bytes | None = None) -> object:
    if second is not None:
        raise CommandError("ERR ACL authentication is not supported")
    _check_password(session, b"default", password, asker="AUTH")
    session.has_logged_in = True
    return "OK"


@command(needs_login=False)
def hello(session: Session, *arguments: bytes) -> object:
    protocol, name, is_admitted = session.protocol, session.name, session.is_admitted
    words = iter(arguments)
    if arguments and arguments[0] in (b"2", b"3"):
        protocol = int(next(words))
    for word in words:
        option = word.decode(errors="replace").upper()
        match option, *islice(words, 2 if option == "AUTH" else 1):
            case "AUTH", bytes(user), bytes(password):
                _check_password(session, user, password, asker="HELLO AUTH")
                is_admitted = True
            case "SETNAME", bytes(chosen):
                name = chosen
            case _:
                raise CommandError(f"Unknown HELLO argument: {option}")
    if not is_admitted:
        raise CommandError(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the "
            "HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and "
            "select the RESP protocol version at the same time"
        )
    session.protocol, session.name, session.has_logged_in = protocol, name, True
    return {
        b"server": b"kiwi",
        b"version": b"1.0.0",
        b"proto": protocol,
        b"id": 1,
        b"mode": b"standalone",
        b"role": b"master",
        b"modules": [],
    }


@command()
def client(session: Session, action: bytes, *arguments: bytes) -> object:
    match action.decode(errors="replace").lower(), *arguments:
        case ("getname",):
            return lossy(session.name)
        case "setname", bytes(name):
            session.name = name
            return "OK"
        case "getname" | "setname", *_:
            raise wrong_arity("CLIENT")
    raise CommandError(f"ERR unknown command 'client {lossy(action).decode().lower()}'")


@command()
def info(session: Session, *sections: bytes) -> object:
    return (
        b"# Server\r\nredis_version:7.0.0\r\nredis_mode:standalone\r\nkiwi_stand_in:1\r\n"
        b"\r\n# Cluster\r\ncluster_enabled:0\r\n"
    )
