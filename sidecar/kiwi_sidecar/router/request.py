"""One command of one client, on its way to the engines and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from kiwi_sidecar.router.backend import Backend
    from kiwi_sidecar.router.commands import Command


class Asker(Protocol):
    is_gone: bool

    def advance(self) -> None:
        """Called when a reply is ready."""


class Plan(NamedTuple):
    parts: list[tuple[int, list[bytes]]]  # an instance and its command, by rising instance
    merge: Callable[[list[bytes]], bytes] | None = None  # never given an error


class Request:
    # Most requests go straight to one engine, and never set these.
    reply: bytes | None = None
    plan: Plan | None = None
    claims: list[Backend]  # a connection for each of the plan's first parts
    part_replies: dict[int, bytes | None]  # None where the connection was lost
    waiting_since: float | None = None
    losses = 0

    def __init__(
        self, asker: Asker, command: Command, words: list[bytes], protocol: int, size: int
    ) -> None:
        self.asker = asker
        self.command = command
        self.words = words
        self.protocol = protocol
        self.size = size  # in bytes, with what has come of its reply

    @property
    def keys(self) -> Sequence[bytes]:
        return self.command.keys_of(self.words)
