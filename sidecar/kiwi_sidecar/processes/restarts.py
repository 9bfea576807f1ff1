"""Restarts a crashed or hung process inside its container.

The kubelet would back off for up to minutes, and makes a pod unready while a container is down.
The waiting parent is a bare interpreter that runs this file, since its memory counts too.
"""

import os
import signal
import sys
import time
from collections.abc import Callable
from functools import partial

_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}
_HEARTBEAT = signal.SIGUSR1
_AWAITED = {*_STOP_SIGNALS, signal.SIGCHLD, _HEARTBEAT}
_FIRST_DELAY_SECONDS = 0.1
_LONGEST_DELAY_SECONDS = 10
_STEADY_AFTER_SECONDS = 10
_HUNG_AFTER_SECONDS = 10
_PARENT = "KIWISTORE_PARENT"  # a child finds its parent's process id here


def keep_restarting(name: str) -> Callable[[], None]:
    """This process becomes the parent, and runs its own command line again for each child.

    The call returns in each of those, and gives it a heartbeat to call. A child that has called it
    once is killed when it has not done so for ten seconds.
    """
    from kiwi_sidecar.jobs import end_with

    parent = os.environ.pop(_PARENT, None)
    if parent is None:
        signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        os.execv(sys.executable, [sys.executable, "-PS", __file__, name, *sys.orig_argv[1:]])
    end_with(int(parent))
    return partial(os.kill, int(parent), _HEARTBEAT)


def _be_the_parent(name: str, arguments: list[str]) -> None:
    command, environment = [sys.executable, *arguments], os.environ | {_PARENT: str(os.getpid())}
    delay = _FIRST_DELAY_SECONDS
    while True:
        began = time.monotonic()
        signal.sigtimedwait({_HEARTBEAT}, 0)  # the former child's last
        child = os.posix_spawn(sys.executable, command, environment, setsigmask=())
        if (status := _await_end(child, name)) is None:
            return
        if status == 0 or time.monotonic() - began > _STEADY_AFTER_SECONDS:
            delay = _FIRST_DELAY_SECONDS
        print(f"The {name} ended with status {status}. Restarting.", file=sys.stderr)
        if signal.sigtimedwait(_STOP_SIGNALS, delay):
            return
        delay = min(delay * 2, _LONGEST_DELAY_SECONDS)


def _await_end(child: int, name: str) -> int | None:
    """None after a stop signal. Also reaps the orphans that a container's init inherits.

    Silence is counted in waits of a second, so a pause of the whole container counts as one.
    """
    is_watched = is_stopping = False
    silent_seconds = 0
    while True:
        received = signal.sigtimedwait(_AWAITED, 1)
        if received is None:
            silent_seconds += 1
            if is_watched and silent_seconds == _HUNG_AFTER_SECONDS:
                print(f"The {name} hangs, so it is killed.", file=sys.stderr)
                os.kill(child, signal.SIGKILL)
        elif received.si_signo == _HEARTBEAT:
            is_watched, silent_seconds = True, 0
        elif received.si_signo in _STOP_SIGNALS:
            is_stopping = True
            os.kill(child, signal.SIGTERM)
        else:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    return None if is_stopping else os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    _be_the_parent(sys.argv[1], sys.argv[2:])
