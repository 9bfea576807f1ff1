"""The commands that the router answers itself, and the state of a connection that they keep.

Replies are Kiwi's own, word for word, wherever Kiwi has the command.
"""

import hmac
from collections.abc import Callable
from itertools import islice

from kiwi_sidecar.router import resp
from kiwi_sidecar.topology.hashing import redis_slot

NO_LOGIN = resp.error("NOAUTH Authentication required.")
_LONGEST_NAME_BYTES = 1024
_QUOTED_BYTES = 128
_WRONG_PASSWORD = resp.error("WRONGPASS invalid username-password pair or user is disabled.")
_LONG_NAME = resp.error(f"ERR a client's name is over {_LONGEST_NAME_BYTES} bytes")
_HELLO_NEEDS_LOGIN = resp.error(
    "NOAUTH HELLO must be called with the client already authenticated, otherwise the "
    "HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and "
    "select the RESP protocol version at the same time"
)


class Session:
    def __init__(self, password: Callable[[], str | None]) -> None:
        self.protocol = 2
        self.has_logged_in = password() is None
        self.has_quit = False
        self._password = password
        self._name = b""

    def answer(self, words: list[bytes]) -> bytes:
        name = words[0][:_QUOTED_BYTES].lower()
        if name in _OPEN_COMMANDS:
            return _OPEN_COMMANDS[name](self, words[1:])
        if name not in _GUARDED_COMMANDS:
            return resp.error(b"ERR unknown command `%b`" % name)
        if not self.has_logged_in:
            return NO_LOGIN
        if len(words) < 2:
            return resp.wrong_arity(name)
        return _GUARDED_COMMANDS[name](self, words[1:])

    def _check(self, user: bytes, given: bytes, asker: str) -> bytes | None:
        """The refusal, if any."""
        wanted = self._password()
        if user != b"default":
            return _WRONG_PASSWORD
        if wanted is None:
            return resp.error(f"ERR {asker} called without any password configured")
        return None if hmac.compare_digest(given, wanted.encode()) else _WRONG_PASSWORD

    def _auth(self, arguments: list[bytes]) -> bytes:
        if len(arguments) not in (1, 2):
            return resp.wrong_arity(b"auth")
        user, given = [b"default", *arguments][-2:]
        if refusal := self._check(user, given, "AUTH"):
            return refusal
        self.has_logged_in = True
        return resp.OK

    def _hello(self, arguments: list[bytes]) -> bytes:
        protocol, name, has_logged_in = self.protocol, self._name, self.has_logged_in
        options = iter(arguments)
        if arguments and arguments[0].isdigit():
            if arguments[0] not in (b"2", b"3"):
                return resp.error("NOPROTO unsupported protocol version")
            protocol = int(next(options))
        for option in map(bytes.upper, options):
            match option, *islice(options, 2 if option == b"AUTH" else 1):
                case b"AUTH", bytes(user), bytes(given):
                    if refusal := self._check(user, given, "HELLO AUTH"):
                        return refusal
                    has_logged_in = True
                case b"SETNAME", bytes(name):
                    if len(name) > _LONGEST_NAME_BYTES:
                        return _LONG_NAME
                case _:
                    return resp.error(
                        b"ERR Syntax error in HELLO option '%b'" % option[:_QUOTED_BYTES]
                    )
        if not has_logged_in:
            return _HELLO_NEEDS_LOGIN
        self.protocol, self._name, self.has_logged_in = protocol, name, True
        return _greeting(protocol)

    def _ping(self, arguments: list[bytes]) -> bytes:
        if len(arguments) > 1:
            return resp.wrong_arity(b"ping")
        return resp.bulk(arguments[0]) if arguments else b"+PONG\r\n"

    def _quit(self, arguments: list[bytes]) -> bytes:
        self.has_quit = True
        return resp.OK

    def _echo(self, arguments: list[bytes]) -> bytes:
        """`valkey-cli --pipe` ends with it."""
        return resp.bulk(arguments[0]) if len(arguments) == 1 else resp.wrong_arity(b"echo")

    def _client(self, arguments: list[bytes]) -> bytes:
        action = arguments[0][:_QUOTED_BYTES].lower()
        match action, *arguments[1:]:
            case (b"getname",):
                return resp.bulk(self._name)
            case b"setname", bytes(name):
                if len(name) > _LONGEST_NAME_BYTES:
                    return _LONG_NAME
                self._name = name
                return resp.OK
            case b"getname" | b"setname", *_:
                return resp.wrong_arity(b"CLIENT")
        return resp.error(b"ERR unknown command 'client %b'" % action)

    def _cluster(self, arguments: list[bytes]) -> bytes:
        if arguments[0].lower() != b"keyslot":
            return resp.error("ERR This instance has cluster support disabled")
        if len(arguments) != 2:
            return resp.wrong_arity(b"cluster|keyslot")
        return resp.integer(redis_slot(arguments[1]))


def _greeting(protocol: int) -> bytes:
    fields = {
        b"server": resp.bulk(b"kiwi"),
        b"version": resp.bulk(b"1.0.0"),
        b"proto": resp.integer(protocol),
        b"id": resp.integer(1),
        b"mode": resp.bulk(b"standalone"),
        b"role": resp.bulk(b"master"),
        b"modules": b"*0\r\n",
    }
    head = b"%%%d\r\n" % len(fields) if protocol == 3 else b"*%d\r\n" % (2 * len(fields))
    return head + b"".join(resp.bulk(name) + value for name, value in fields.items())


_OPEN_COMMANDS = {
    b"auth": Session._auth,
    b"hello": Session._hello,
    b"ping": Session._ping,
    b"quit": Session._quit,
}
_GUARDED_COMMANDS = {
    b"client": Session._client,
    b"cluster": Session._cluster,
    b"echo": Session._echo,
}
