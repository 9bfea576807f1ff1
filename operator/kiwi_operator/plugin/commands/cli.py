"""Commands travel on the standard input of `kubectl exec`, so no audit log or process list of the
cluster shows them. No password is used at all, and the prompt's history is kept only in memory."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module

import click

from kiwi_model.refusal import Refusal
from kiwi_operator.plugin import output, redis_text, resp
from kiwi_operator.plugin.kubectl import Pipes
from kiwi_operator.plugin.output import Exit
from kiwi_operator.plugin.reasons import Reason
from kiwi_operator.plugin.store import Store


def run(store: Store, words: tuple[str, ...], raw: bool | None, reads_last: bool) -> None:
    if output.wants_json():
        raise click.UsageError("Replies are printed as redis-cli prints them, not as JSON.")
    if reads_last and not words:
        raise click.UsageError("-x needs a COMMAND.")
    title = "{namespace}/{name}".format_map(store.read()["metadata"])
    is_prompt = not words and sys.stdin.isatty()
    commands: Iterable[list[bytes] | None]
    if words:
        last = [sys.stdin.buffer.read()] if reads_last else []
        commands = [[*map(os.fsencode, words), *last]]
    else:
        commands = _commands_in(_prompt(title) if is_prompt else sys.stdin.buffer)
    is_raw = not sys.stdout.isatty() if raw is None else raw
    has_failed = False
    with store.connect() as pipes:
        for command in commands:
            if command is None:
                output.note("Invalid argument(s)")
                has_failed = True
                continue
            reply = _ask(store, pipes, command)
            click.echo(redis_text.render(command, reply, raw=is_raw), nl=False)
            has_failed |= reply.has_error
    if has_failed and not is_prompt:
        raise click.exceptions.Exit(Exit.REFUSED)


def _prompt(title: str) -> Iterator[bytes]:
    with suppress(ImportError):  # Windows has none, and its console edits lines itself
        import_module("readline")
    with suppress(EOFError):
        while True:
            yield os.fsencode(input(f"{title}> "))
    output.note("")


def _commands_in(lines: Iterable[bytes]) -> Iterator[list[bytes] | None]:
    """None for a line that cannot be read."""
    for words in map(redis_text.split, lines):
        if words and words[0].lower() in (b"quit", b"exit"):
            return
        if words != []:
            yield words


def _ask(store: Store, pipes: Pipes, command: list[bytes]) -> resp.Reply:
    """It never reconnects, since that would silently end a transaction or a watch."""
    try:
        pipes.send(resp.pack(command))
        return resp.read(pipes.output)
    except (EOFError, OSError):
        raise Refusal(
            Reason.CONNECTION_LOST,
            expected=f"a reply from {store.name}",
            found="that the connection has ended",
            next_step="The last command may or may not have run, and no later one was sent. "
            f"See {store.suggest('status')}.",
        ) from None
