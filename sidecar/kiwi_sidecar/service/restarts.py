"""Restarts a crashed control process inside its container.

The kubelet would back off for up to minutes, and makes a pod unready while its sidecar is down.
The waiting parent is a bare interpreter that runs this file, since its memory counts too.
"""

import os
import signal
import sys
import time
from collections.abc import Callable

_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}
_FIRST_DELAY_SECONDS = 0.1
_LONGEST_DELAY_SECONDS = 10
_STEADY_AFTER_SECONDS = 10
_ROLE = "KIWISTORE_ROLE"  # of a child: its parent's process id, or this:
_LAST = "last"


def keep_restarting(*, last_step: Callable[[], None]) -> None:
    """This process becomes the parent, and runs its own command line again for each child.

    The call returns in each of those. After a stop signal, one more runs only `last_step`.
    """
    from kiwi_sidecar.service.tether import end_with  # the parent can import no package

    role = os.environ.pop(_ROLE, None)
    if role is None:
        signal.pthread_sigmask(signal.SIG_BLOCK, {*_STOP_SIGNALS, signal.SIGCHLD})
        os.execv(sys.executable, [sys.executable, "-PS", __file__, *sys.orig_argv[1:]])
    if role == _LAST:
        last_step()
        sys.exit(0)
    end_with(int(role))


def _be_the_parent() -> None:
    delay = _FIRST_DELAY_SECONDS
    while True:
        began = time.monotonic()
        if (status := _await_end(_spawn(str(os.getpid())))) is None:
            break
        if time.monotonic() - began > _STEADY_AFTER_SECONDS:
            delay = _FIRST_DELAY_SECONDS
        print(f"The control process ended with status {status}. Restarting.", file=sys.stderr)
        if signal.sigtimedwait(_STOP_SIGNALS, delay):
            break
        delay = min(delay * 2, _LONGEST_DELAY_SECONDS)
    os.waitpid(_spawn(_LAST), 0)


def _spawn(role: str) -> int:
    command = [sys.executable, *sys.argv[1:]]
    return os.posix_spawn(sys.executable, command, os.environ | {_ROLE: role}, setsigmask=())


def _await_end(child: int) -> int | None:
    """None after a stop signal. Also reaps the orphans that a container's init inherits."""
    while signal.sigwait({*_STOP_SIGNALS, signal.SIGCHLD}) == signal.SIGCHLD:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                return os.waitstatus_to_exitcode(ended[1])
    os.kill(child, signal.SIGTERM)
    os.waitpid(child, 0)
    return None


if __name__ == "__main__":
    _be_the_parent()
