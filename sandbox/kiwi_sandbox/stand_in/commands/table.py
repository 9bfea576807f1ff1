"""Finds and runs a command. Its function's name and parameters are its name and arity.

A `Session` is what a command can reach: the server's state, and its own connection's.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from kiwi_model.refusal import Refusal
from kiwi_sandbox.stand_in.config import Config
from kiwi_sandbox.stand_in.records import Key, WrongTypeError
from kiwi_sandbox.stand_in.resp import CommandError, wrong_arity
from kiwi_sandbox.stand_in.storage import Storage
from kiwi_sidecar.formats import RocksError

Handler = TypeVar("Handler", bound=Callable[..., object])

WRONG_TYPE = "WRONGTYPE Operation against a key holding the wrong kind of value"
# An instance's number, and a row key in it.
Position = tuple[int, bytes]


class Cursors:
    """SCAN cursors count from 1 in each process, and only the latest are remembered."""

    KEPT = 5000

    def __init__(self) -> None:
        self._positions: dict[int, Position] = {0: (0, b"")}
        self._numbers = count(1)

    def position_of(self, cursor: int) -> Position | None:
        return self._positions.get(cursor)

    def remember(self, position: Position) -> int:
        cursor = next(self._numbers)
        self._positions[cursor] = position
        if cursor > self.KEPT:
            del self._positions[cursor - self.KEPT]
        return cursor


@dataclass
class Session:
    config: Config
    storage: Storage
    cursors: Cursors
    has_logged_in: bool = False
    protocol: int = 2
    name: bytes = b""

    @property
    def is_admitted(self) -> bool:
        return self.has_logged_in or self.config.password is None

    def key(self, name: bytes) -> Key:
        return Key(self.storage.instance_of(name), name)


@dataclass(frozen=True)
class Command:
    run: Callable[..., object]
    fewest: int
    most: float
    wrong_type: str
    needs_login: bool


COMMANDS: dict[str, Command] = {}


def command(
    *, bare_wrong_type: bool = False, needs_login: bool = True
) -> Callable[[Handler], Handler]:
    """Kiwi puts `ERR` before `WRONGTYPE` in most commands, but not in all."""

    def register(run: Handler) -> Handler:
        signature = inspect.getfullargspec(run)
        named = len(signature.args) - 1
        COMMANDS[run.__name__.rstrip("_")] = Command(
            run,
            fewest=named - len(signature.defaults or ()),
            most=math.inf if signature.varargs else named,
            wrong_type=WRONG_TYPE if bare_wrong_type else f"ERR {WRONG_TYPE}",
            needs_login=needs_login,
        )
        return run

    return register


def execute(session: Session, request: list[bytes]) -> object:
    name, arguments = request[0].decode(errors="replace").lower(), request[1:]
    found = COMMANDS.get(name)
    if found is None:
        return CommandError(f"ERR unknown command `{name}`")
    if found.needs_login and not session.is_admitted:
        return CommandError("NOAUTH Authentication required.")
    if not found.fewest <= len(arguments) <= found.most:
        return wrong_arity(name)
    try:
        return found.run(session, *arguments)
    except CommandError as error:
        return error
    except WrongTypeError:
        return CommandError(found.wrong_type)
    except (OSError, Refusal, RocksError) as error:
        return CommandError(f"ERR {error}")
