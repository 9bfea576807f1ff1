"""The ways in which a command ends without its reply."""

from kiwi_sidecar.router import resp

WRONG_TYPE = "WRONGTYPE Operation against a key holding the wrong kind of value"
SYNTAX = "ERR syntax error"
QUOTED_BYTES = 128


class Rejection(Exception):
    """An error for the client. The step that raised it has changed nothing."""

    def __init__(self, text: str | bytes) -> None:
        self.reply = resp.error(text)

    @property
    def is_for_absent_key(self) -> bool:
        """Kiwi gives this in some places where Redis gives 0."""
        return self.reply.startswith(b"-ERR Key not found")

    @property
    def is_for_wrong_type(self) -> bool:
        return self.reply.startswith(b"-WRONGTYPE ")


class NotRun(Rejection):
    def __init__(self, cause: str) -> None:
        super().__init__(f"TRYAGAIN {cause}; the command was not run")
        self.cause = cause


class TooLarge(Rejection):
    def __init__(self, most_bytes: int) -> None:
        super().__init__(
            f"ERR a reply may have at most {most_bytes} bytes; nothing was changed, "
            "so ask for less at a time"
        )


class Unreadable(Rejection):
    def __init__(self) -> None:
        super().__init__(
            "ERR the engine cannot send a key or an element this large; nothing was changed"
        )


class Fault(Exception):
    """An engine failed or was lost. If the step was a write, it may still take effect."""

    def __init__(self, cause: str) -> None:
        self.cause = cause


class CutShort(Exception):
    """The engine ran the command, and sent only a part of its reply."""


class StartAgain(Exception):
    """What a command has read no longer holds, as when a key has expired since."""


class TransactionOutdated(Exception):
    """The same for a whole transaction, which has written nothing yet."""


class Rerouted(Exception):
    """The table changed before a command that was made for one engine could be sent."""


def quote(word: bytes) -> bytes:
    """As much of a client's word as Redis puts in an error."""
    return word[:QUOTED_BYTES].partition(b"\0")[0]


def wrong_arity(name: str) -> Rejection:
    return Rejection(f"ERR wrong number of arguments for '{name}' command")


def unknown_outcome(cause: str) -> bytes:
    return resp.error(
        f"ERR the outcome is unknown: {cause}; the command may have run in whole, in part or not"
    )
