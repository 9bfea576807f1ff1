"""Counts the commands that clients send. Those that the router makes for them are not counted."""

from bisect import bisect_left
from collections import defaultdict

from kiwi_sidecar.router.messages import LATENCY_BOUNDS_SECONDS, CommandStatistics

UNKNOWN = "unknown"  # one name for all, since clients can invent any number


class _Tally:
    def __init__(self) -> None:
        self.errors = 0
        self.seconds = 0.0
        self.calls_by_latency = [0] * (len(LATENCY_BOUNDS_SECONDS) + 1)


class Statistics:
    def __init__(self) -> None:
        self.connections = 0
        self.rejected_connections = 0
        self.requests = 0  # of those that may need an engine
        self._tallies: dict[str, _Tally] = defaultdict(_Tally)

    def count(self, name: str, seconds: float, reply: bytes) -> None:
        tally = self._tallies[name]
        tally.seconds += seconds
        tally.calls_by_latency[bisect_left(LATENCY_BOUNDS_SECONDS, seconds)] += 1
        if reply[:1] == b"-":
            tally.errors += 1

    def by_command(self) -> dict[str, CommandStatistics]:
        return {name: CommandStatistics(**vars(tally)) for name, tally in self._tallies.items()}
