"""How often the supervisor judges the volume."""

import time

_REJUDGE_SECONDS = 1
_REJUDGE_COST_FACTOR = 20  # a slow judgement, such as a failed adoption, is made less often
_LONGEST_REJUDGE_SECONDS = 60


class Cadence:
    def __init__(self) -> None:
        self.judged: object = None  # what the last judgement was about
        self._rejudge_at = 0.0

    def is_due(self, subject: object) -> bool:
        """If so, it is not due again until the subject changes or `again` is called."""
        if subject == self.judged and time.monotonic() < self._rejudge_at:
            return False
        self.judged, self._rejudge_at = subject, float("inf")
        return True

    def again(self, began: float) -> None:
        now = time.monotonic()
        delay = max(_REJUDGE_SECONDS, (now - began) * _REJUDGE_COST_FACTOR)
        self._rejudge_at = now + min(delay, _LONGEST_REJUDGE_SECONDS)
