"""What a command is, and one client's use of it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from time import monotonic

WORD_OVERHEAD_BYTES = 128  # a bytes object, and its entries in lists and in the table of locks


def has_arity(words: Sequence[bytes], arity: int) -> bool:
    return len(words) == arity or 0 < -arity <= len(words)


class Origin(Enum):
    PASSED = auto()  # Kiwi's own command does the work
    CORRECTED = auto()  # Kiwi has it, and gets some uses wrong
    ADDED = auto()  # Kiwi lacks it


class Reach(Enum):
    KEYS = auto()
    REPLACED_KEY = auto()  # its keys, of which it deletes one and makes it again
    KEY_LIST = auto()  # it lists keys, and need not see all of them at one moment
    WHOLE_STORE = auto()


@dataclass(frozen=True, slots=True)
class Command:
    """Either `run` is given a `Database`, or `answer` a `Session`; then come the arguments."""

    name: str
    arity: int  # as in Redis: the number of words, or if negative the least number
    origin: Origin
    run: Callable[..., Awaitable[bytes]] | None = None
    answer: Callable[..., bytes] | None = None
    is_write: bool = False
    reach: Reach = Reach.KEYS
    key_places: tuple[int, int, int] = (0, 0, 0)  # as in Redis: first, last and step
    other_keys: Callable[[list[bytes]], list[bytes]] | None = None
    plain_length: int = 0  # with this many words, `run` only passes the request on: see `relay`
    subcommands: Mapping[bytes, int] | None = None  # and their arities

    def keys_of(self, words: list[bytes]) -> list[bytes]:
        first, last, step = self.key_places
        keys = words[first : last + 1 or None : step] if first else []
        return keys + self.other_keys(words) if self.other_keys else keys


class Request:
    __slots__ = ("arrived_at", "command", "keys", "size", "words")

    def __init__(self, command: Command, words: list[bytes], size: int) -> None:
        self.command = command
        self.words = words
        self.keys: Sequence[bytes] = command.keys_of(words)
        self.size = size  # on the wire
        self.arrived_at = monotonic()

    @property
    def held_bytes(self) -> int:
        return self.size + WORD_OVERHEAD_BYTES * (len(self.words) + 2)
