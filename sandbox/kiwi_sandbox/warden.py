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


def kill_when_abandoned(pidfd: int) -> None:
    os.read(sys.stdin.fileno(), 1)
    send(pidfd, signal.SIGKILL)


def send(pidfd: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        signal.pidfd_send_signal(pidfd, number)


def reap_until_exit_of(pid: int) -> int:
    while True:
        reaped, status = os.wait()
        if reaped == pid:
            code = os.waitstatus_to_exitcode(status)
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
    pidfd = os.open(f"/proc/{child.pid}", os.O_RDONLY)  # unlike a pid, it is never reused
    signal.signal(signal.SIGTERM, lambda number, _: send(pidfd, number))
    threading.Thread(target=kill_when_abandoned, args=(pidfd,), daemon=True).start()
    status = reap_until_exit_of(child.pid)
    kill_descendants()
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
