"""What a command can reach: the server's state, and its own connection's."""

from dataclasses import dataclass
from itertools import count

from kiwi_sandbox.stand_in.config import Config
from kiwi_sandbox.stand_in.records import Key
from kiwi_sandbox.stand_in.storage import Storage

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
