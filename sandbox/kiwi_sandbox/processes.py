"""Background programs that log to a file and never outlive this process, and waiting for them."""

import os
import site
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

import tenacity

from kiwi_model.refusal import Refusal
from kiwi_sandbox.reasons import Reason

WARDEN = (sys.executable, "-P", str(Path(__file__).with_name("warden.py")))
INHERITED = ("LANG", "LD_LIBRARY_PATH", "PYTHONPATH", "TMPDIR")
T = TypeVar("T")


def python_environment() -> dict[str, str]:
    """What this installation needs to run, and none of the user's credentials or proxies."""
    inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
    return {**inherited, "PYTHONUSERBASE": site.getuserbase(), "PYTHONUNBUFFERED": "1"}


class Daemon:
    """Starts at once. Leaving the `with` block kills it and all that it started."""

    def __init__(
        self, command: Sequence[str | Path], *, log: Path, cwd: Path, env: Mapping[str, str]
    ) -> None:
        self.log = log
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as output:
            self._warden = subprocess.Popen(
                [*WARDEN, *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=cwd,
                env=env,
                start_new_session=True,  # Ctrl-C goes to the owner, who stops things in order
            )
        assert self._warden.stdin is not None
        self._lifeline = self._warden.stdin

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def kill(self) -> None:
        self._lifeline.close()
        self._warden.wait()

    def check_running(self) -> None:
        """Refuses if it has exited without being told to."""
        if not self._lifeline.closed and (status := self._warden.poll()) is not None:
            last_words = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise Refusal(
                Reason.PROCESS_EXITED,
                expected=f"{self.log.stem} to keep running",
                found=f"that it exited with status {status}, saying {last_words!r}",
                next_step=f"Read {self.log}.",
            )


def wait_for(what: str, look: Callable[[], T | None], *, timeout_seconds: float = 120) -> T:
    """Returns the first true result of `look`. Its exceptions end the wait."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda result: not result),
        wait=tenacity.wait_fixed(0.1),
        stop=tenacity.stop_after_delay(timeout_seconds),
        retry_error_callback=lambda _: None,
    )
    if result := retrying(look):
        return result
    raise Refusal(
        Reason.TIMED_OUT,
        expected=what,
        found=f"no sign of it in {timeout_seconds:g} s",
        next_step="Read the files in the sandbox's logs directory.",
    )
