"""Restarts a crashed control process inside its container.

The kubelet would back off for up to minutes, and makes a pod unready while its sidecar is down.
"""

import os
import signal
import sys
import time
from collections.abc import Callable

from kiwi_sidecar.service.tether import end_with

_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}
_FIRST_DELAY_SECONDS = 0.1
_LONGEST_DELAY_SECONDS = 10
_STEADY_AFTER_SECONDS = 10


def fork_and_keep_restarting(*, last_step: Callable[[], None]) -> None:
    """Returns in each new child. The parent passes a stop signal on, and ends with `last_step`."""
    parent, delay = os.getpid(), _FIRST_DELAY_SECONDS
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_STOP_SIGNALS, signal.SIGCHLD})
    while child := os.fork():
        began = time.monotonic()
        if (status := _await_end(child)) is None:
            break
        if time.monotonic() - began > _STEADY_AFTER_SECONDS:
            delay = _FIRST_DELAY_SECONDS
        print(f"The control process ended with status {status}. Restarting.", file=sys.stderr)
        if signal.sigtimedwait(_STOP_SIGNALS, delay):
            break
        delay = min(delay * 2, _LONGEST_DELAY_SECONDS)
    if child:
        last_step()
        sys.exit(0)
    end_with(parent)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _await_end(child: int) -> int | None:
    """None after a stop signal. Also reaps the orphans that a container's init inherits."""
    while signal.sigwait({*_STOP_SIGNALS, signal.SIGCHLD}) == signal.SIGCHLD:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                return os.waitstatus_to_exitcode(ended[1])
    os.kill(child, signal.SIGTERM)
    os.waitpid(child, 0)
    return None
