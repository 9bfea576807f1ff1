"""Runs kubectl, which knows every kind of login, and names the cause when it fails."""

import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from io import TextIOWrapper
from typing import IO

from kiwi_model.refusal import Refusal
from kiwi_operator.plugin.reasons import Reason

TIMEOUT_SECONDS = 60
_EXIT_SECONDS = 5
_LOG_LINE = re.compile(r"[IWEF]\d{4} \d\d:")

Result = subprocess.CompletedProcess[str]


class Pipes:
    """The bytes to and from a running kubectl."""

    def __init__(self, process: subprocess.Popen[str], errors: IO[str]) -> None:
        assert isinstance(process.stdin, TextIOWrapper)
        assert isinstance(process.stdout, TextIOWrapper)
        self._process, self._errors = process, errors
        self._input: IO[bytes] = process.stdin.buffer
        self.output: IO[bytes] = process.stdout.buffer

    def send(self, data: bytes) -> None:
        self._input.write(data)
        self._input.flush()

    def close(self) -> None:
        """The end of its input ends the command in the pod, which killing kubectl may not."""
        with suppress(OSError):
            self._input.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self._process.kill()

    def result(self, printed: bytes) -> Result:
        """For a command that has failed. `printed` is what has been read of its output."""
        self.close()
        status, stdout = self._process.wait(), printed + self.output.read()
        self._errors.seek(0)
        return Result((), status, stdout.decode(errors="replace"), self._errors.read())


@dataclass(frozen=True)
class Kubectl:
    namespace: str | None = None
    context: str | None = None
    kubeconfig: str | None = None
    user: str | None = None  # to impersonate

    @property
    def flags(self) -> list[str]:
        values = {
            "namespace": self.namespace,
            "context": self.context,
            "kubeconfig": self.kubeconfig,
            "as": self.user,
        }
        return [f"--{name}={value}" for name, value in values.items() if value is not None]

    def suggest(self, *words: str) -> str:
        """A command to paste, which reaches the same cluster and namespace."""
        return f"`{shlex.join(['kubectl', *words, *self.flags])}`"

    def run(self, *arguments: str) -> Result:
        """For what is soon over."""
        with self._start(arguments, subprocess.PIPE) as process:
            try:
                stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                return Result(arguments, 1, "", f"no answer in {TIMEOUT_SECONDS} s")
        return Result(arguments, process.returncode, stdout, stderr)

    def follow(self, *arguments: str, on_line: Callable[[str], None]) -> Result:
        """For what may take hours. `on_line` gets the lines of standard error as they come."""
        lines = []
        with tempfile.TemporaryFile("w+", encoding="utf-8") as stdout:
            with self._start(arguments, stdout.fileno()) as process:
                assert process.stderr
                try:
                    for line in process.stderr:
                        on_line(line)
                        lines.append(line)
                except BaseException:
                    process.kill()
                    raise
            stdout.seek(0)
            return Result(arguments, process.returncode, stdout.read(), "".join(lines))

    @contextmanager
    def pipe(self, *arguments: str) -> Iterator[Pipes]:
        with (
            tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as errors,
            self._start(arguments, subprocess.PIPE, errors.fileno()) as process,
            closing(Pipes(process, errors)) as pipes,
        ):
            yield pipes

    def failure(self, result: Result, *, doing: str) -> Refusal:
        """For the causes that any call can have. `doing` is like "read KiwiStore orders"."""
        said = complaint(result)
        if is_forbidden(result):
            return Refusal(
                Reason.FORBIDDEN,
                expected=f"the right to {doing}",
                found=said,
                next_step="Ask for it. docs/plugin.md lists the rights that each command needs.",
            )
        if "doesn't have a resource type" in said:
            return Refusal(
                Reason.NOT_INSTALLED,
                expected="a cluster that has the KiwiStore resource",
                found="one without it",
                next_step="Check --context, or install the operator.",
            )
        return Refusal(
            Reason.KUBECTL_FAILED,
            expected=f"kubectl to {doing}",
            found=said,
            next_step=f"Check the context and the login with {self.suggest('auth', 'whoami')}.",
        )

    def _start(
        self, arguments: tuple[str, ...], stdout: int, stderr: int = subprocess.PIPE
    ) -> subprocess.Popen[str]:
        try:
            return subprocess.Popen(
                ["kubectl", *self.flags, *arguments],
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise Refusal(
                Reason.KUBECTL_MISSING,
                expected="kubectl on PATH",
                found=f"none that runs ({error.strerror})",
                next_step="Install kubectl, or add its directory to PATH.",
            ) from None


def is_forbidden(result: Result) -> bool:
    """By RBAC, as opposed to an admission policy."""
    return re.search(r'User ".*" cannot ', result.stderr) is not None


def complaint(result: Result) -> str:
    """What kubectl said, without the log lines of its retries."""
    lines = [line.strip() for line in result.stderr.splitlines() if not _LOG_LINE.match(line)]
    return " ".join(filter(None, lines)).rstrip(".") or f"exit status {result.returncode}"
