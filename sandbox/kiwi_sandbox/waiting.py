"""Waiting for something to become true, with a deadline and a name for it."""

from collections.abc import Callable
from typing import TypeVar

import tenacity

from kiwi_model.refusal import Refusal
from kiwi_sandbox.reasons import Reason

T = TypeVar("T")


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
