"""Runs one command, and sees to it that nothing the command started is left behind.

The owner holds the other end of standard input. When that closes, which the kernel does even for an
owner that was killed, or when the command exits, every descendant is killed: as in a container.
SIGTERM is passed to the command alone. The exit status is the command's, or 128 plus its signal.
The command reads nothing, unless `--stdin=DESCRIPTOR` comes before it.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
CANNOT_START = 127

prctl = ctypes.CDLL(None).prctl


def kill_descendants() -> None:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return
    import psutil  # slow to import, and `kubectl exec` waits for us

    # Orphans become our children, so one that forks while we look is found in the next round.
    while descendants := psutil.Process().children(recursive=True):
        for descendant in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                descendant.kill()
        os.wait()


class Command:
    """Its pid can be reused once it is reaped, so no signal is sent from then on."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._has_exited = False
        self._lock = threading.RLock()  # a signal's handler may interrupt the holder

    def send(self, number: int) -> None:
        with self._lock:
            if not self._has_exited:
                os.kill(self._pid, number)

    def kill_when_abandoned(self) -> None:
        os.read(sys.stdin.fileno(), 1)
        self.send(signal.SIGKILL)

    def wait(self) -> int:
        """Also reaps the orphans that exit before it."""
        while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)) and (
            ended.si_pid != self._pid
        ):
            os.waitpid(ended.si_pid, 0)
        with self._lock:
            self._has_exited = True
        code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        return code if code >= 0 else 128 - code


def main(command: list[str]) -> int:
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    stdin = subprocess.DEVNULL
    if command[0].startswith("--stdin="):
        stdin = int(command.pop(0).removeprefix("--stdin="))
    try:
        child = subprocess.Popen(
            command,
            stdin=stdin,
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
            process_group=0,  # so that a script's `kill 0` spares us
        )
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return CANNOT_START
    running = Command(child.pid)
    signal.signal(signal.SIGTERM, lambda number, _: running.send(number))
    threading.Thread(target=running.kill_when_abandoned, daemon=True).start()
    status = running.wait()
    kill_descendants()
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
