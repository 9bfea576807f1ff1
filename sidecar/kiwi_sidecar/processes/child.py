"""Runs the work that needs RocksDB or S3 in a child, which never outlives this process.

All of that work can be repeated after a kill.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

from pydantic import ValidationError

from kiwi_model.protocol import Message
from kiwi_model.refusal import Finding, Refusal

_LOOK_SECONDS = 0.2
_BAD_USAGE = 2

Advance = Callable[[float, str], None]  # takes a share from 0 to 1, and the step


class Cancelled(Exception):
    """The child was killed because its work is no longer wanted. That is no failure."""


class _ProgressLine(Message):
    share: float
    step: str


def run_module(
    module: str,
    arguments: Sequence[str],
    *,
    is_cancelled: Callable[[], bool],
    environment: Mapping[str, str] | None = None,
    advance: Advance | None = None,
) -> tuple[int, bytes]:
    """Returns the exit status and the standard output."""
    command = [sys.executable, "-Pm", f"{__package__}.tether", str(os.getpid()), module, *arguments]
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, process_group=0
        ) as child,
        ThreadPoolExecutor(2) as readers,
    ):
        assert child.stdout and child.stderr
        printed = readers.submit(child.stdout.read)
        readers.submit(_relay, child.stderr, advance)
        try:
            while not wait([printed], _LOOK_SECONDS).done:
                if is_cancelled():
                    raise Cancelled
        except BaseException:
            os.killpg(child.pid, signal.SIGKILL)
            raise
        return child.wait(), printed.result()


def run_command(
    arguments: Sequence[str],
    *,
    if_it_dies: str,
    is_cancelled: Callable[[], bool],
    environment: Mapping[str, str] | None = None,
    advance: Advance | None = None,
) -> bytes:
    """Returns the JSON that `kiwi-store` prints, or raises its refusal."""
    status, printed = run_module(
        "kiwi_sidecar.cli",
        [*arguments, "--json", *(["--progress-lines"] if advance else [])],
        is_cancelled=is_cancelled,
        environment=environment,
        advance=advance,
    )
    if status == 0:
        return printed
    with suppress(ValidationError):
        raise Refusal(**Finding.model_validate_json(printed).model_dump())
    advice = "check its memory limit" if status != _BAD_USAGE else "correct the value that it names"
    raise Refusal(
        if_it_dies,
        expected=f"`kiwi-store {arguments[0]}` to finish",
        found=f"that it ended with status {status}",
        next_step=f"Read the sidecar's log, and {advice}. It will try again.",
    )


def _relay(lines: Iterable[bytes], advance: Advance | None) -> None:
    for line in lines:
        try:
            progress = _ProgressLine.model_validate_json(line)
        except ValidationError:
            with suppress(OSError):  # or else the child would block on a full pipe
                os.write(sys.stderr.fileno(), line)
        else:
            if advance:
                advance(progress.share, progress.step)
