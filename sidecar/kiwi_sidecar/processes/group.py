"""The processes that serve a store: the router, and behind it an engine for each data root. Under
Kiwi routing one data root holds all instances, and under Redis routing each has its own.

Whoever holds `turn` may start or stop them. Between a reshard's `stop` and its `start` or `release`
the fleet is held, and the supervisor leaves it and the volume alone.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar.processes import probe
from kiwi_sidecar.processes.engine import SupervisedEngine
from kiwi_sidecar.processes.launcher import Terms
from kiwi_sidecar.processes.plan import Charter, Choices, Entrance
from kiwi_sidecar.processes.router import SupervisedRouter
from kiwi_sidecar.processes.startup import EngineFailure, Starter

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 32
_LAUNCHER_GRACE_SECONDS = 15  # its container starts after the sidecar's


def in_parallel(action: Callable[[Item], Result], items: Collection[Item]) -> list[Result]:
    """Sees every call to its end before it raises the first error."""
    if len(items) <= 1:
        return list(map(action, items))
    with ThreadPoolExecutor(_MOST_THREADS) as pool:
        calls = [pool.submit(action, item) for item in items]
    return [call.result() for call in calls]


class Fleet:
    def __init__(self, starter: Starter, router: SupervisedRouter) -> None:
        self.starter = starter
        self.router = router
        self.turn = threading.RLock()
        self.engines: Mapping[Path, SupervisedEngine] = {}  # replaced whole: reports take no lock
        self.is_held = False
        self.stopped_for_switch = False  # until every engine serves again
        self.last_served: Choices | None = None
        self.rejected: tuple[Mapping[str, str], Finding] | None = None  # settings, and why
        self._launcher_seen_at = time.monotonic()

    # From any thread.

    @property
    def running(self) -> dict[Path, Terms]:
        """The engines that are starting or serving."""
        return {root: terms for root, engine in self.engines.items() if (terms := engine.terms)}

    @property
    def is_complete(self) -> bool:
        return self._all(lambda engine: engine.terms is not None)

    @property
    def is_starting(self) -> bool:
        return not self.is_held and any(engine.is_starting for engine in self.engines.values())

    @property
    def engines_serve(self) -> bool:
        return self._all(lambda engine: engine.is_serving)

    @property
    def is_serving(self) -> bool:
        return self.engines_serve and self.router.is_serving

    @property
    def is_reachable(self) -> bool:
        """Whether clients can reach any part of the store."""
        return any(
            self.engines[root].pulse and (self.router.is_listening or not terms.is_routed)
            for root, terms in self.running.items()
        )

    @property
    def failure(self) -> Refusal | None:
        failures = [engine.failure for engine in self.engines.values()]
        failures.append(self.router.failure if self.running else None)
        return next(filter(None, failures), None)

    @property
    def silences(self) -> list[Finding | None]:
        return [*(engine.silence for engine in self.engines.values()), self.router.silence]

    @property
    def stops(self) -> int:
        return sum(engine.stops for engine in self.engines.values())

    @property
    def misses_launcher(self) -> bool:
        is_overdue = time.monotonic() - self._launcher_seen_at > _LAUNCHER_GRACE_SECONDS
        return is_overdue and self.starter.launcher.token() is None

    # Once a reshard may be running, all but `watch` need the turn.

    def take_over(self) -> None:
        engines = {}
        for launch in self.starter.launcher.take_over():
            if launch.terms.store_id is None or launch.terms.data_dir in engines:
                launch.stop()
            else:
                log.info("Taking over the engine on %s", launch.terms.data_dir)
                engines[launch.terms.data_dir] = SupervisedEngine(self.starter, launch)
        self.engines = engines
        self.router.look()

    def expect(self, roots: Iterable[Path]) -> None:
        """Makes these the data roots. An engine on any other is remembered until it ends."""
        known = self.engines
        kept = {root: known.get(root) or SupervisedEngine(self.starter) for root in roots}
        self.engines = kept | {root: known[root] for root in self.running}

    def token_if_due(self) -> str | None:
        """What `launch` needs. None while backing off, or while no launcher listens."""
        is_due = not self.engines or any(engine.is_due for engine in self.engines.values())
        return self.starter.launcher.token() if is_due else None

    def launch(self, token: str, charter: Charter) -> None:
        """Starts each engine that is due. Only right after a gate pass."""
        self.make_way(charter)
        for root in charter.roots:
            if (engine := self.engines[root]).is_due:
                terms = charter.terms_for(root)
                try:
                    engine.order(token, terms)
                except Refusal as refusal:
                    engine.note_failure(refusal)
                    self._blame(refusal, terms)

    def make_way(self, charter: Charter) -> None:
        """Ends the engines that have no part in the charter."""
        self.halt(self._strays(charter))
        self.expect(charter.roots)

    def halt(self, roots: Iterable[Path]) -> None:
        in_parallel(SupervisedEngine.halt, [self.engines[root] for root in roots])

    def withdraw(self, roots: Mapping[Path, Collection[int]]) -> None:
        """Stops these engines, once the router is keeping back their instances' requests."""
        # An engine's place in the router's table is the number of its first instance.
        self.router.hold([min(numbers) for numbers in roots.values() if numbers])
        self.halt(roots.keys() & self.running.keys())

    def halt_all(self) -> None:
        self.stopped_for_switch = False
        try:
            self.router.stop()
        finally:
            self.halt(self.running)

    def restart_outdated(self, charter: Charter) -> bool:
        """Stops the engines that run with other choices. Returns whether there were any."""
        outdated = {
            root: charter.roots.get(root, ())
            for root, terms in self.running.items()
            if not charter.is_met_by(terms)
        }
        if outdated:
            entrance = charter.choices.entrance
            if self.last_served and self.last_served.entrance.port != entrance.port:
                probe.check_port_is_free(entrance)
            log.info("Restarting the engines that do not run as declared")
            self.withdraw(outdated)
        return bool(outdated)

    def forgive(self) -> None:
        """Something has changed, so the next start need not wait."""
        for engine in self.engines.values():
            engine.forgive()

    def watch(self) -> None:
        """Notices what has come up, died or fallen silent."""
        if self.starter.launcher.token():
            self._launcher_seen_at = time.monotonic()
        if self.is_held:
            return
        # Outside the turn, so that a slow answer cannot delay a switch.
        pulses = filter(None, (engine.pulse for engine in self.engines.values()))
        in_parallel(probe.Pulse.take, [pulse for pulse in pulses if pulse.is_due])
        with self.turn:
            if self.is_held:
                return
            self._assess_engines()
            self.router.look()
            self.note_served()

    def tend_router(self, charter: Charter | None) -> None:
        """Brings the router in line. With no charter, a store that serves is left as it is."""
        if not self.running and (self.failure or self.misses_launcher):
            self.router.stop()
        elif charter and self.running and not self._strays(charter):
            with suppress(Refusal):  # the router keeps its own failure, for the report
                self.router.prepare(charter.choices.entrance)
                self.publish(charter)

    def publish(self, charter: Charter) -> None:
        """Routes to the engines that have answered, and ends any hold in the same step.

        The port first opens only once all have. A router that replaces another opens it at once.
        """
        if self.router.has_opened or self.engines_serve:
            answered = {root: one for root, one in self.running.items() if self.engines[root].pulse}
            self.router.route(charter.choices.entrance, charter.table(answered))
        self.note_served()

    def note_served(self) -> None:
        if self.engines_serve:
            terms, *others = self.running.values()
            self.stopped_for_switch = False
            entrance = self.router.entrance if terms.is_routed else Entrance(**dict(terms.endpoint))
            if entrance and all(one.settings == terms.settings for one in others):
                self.last_served = Choices(entrance, terms.settings)

    def _all(self, condition: Callable[[SupervisedEngine], bool]) -> bool:
        engines = self.engines
        return bool(engines) and all(map(condition, engines.values()))

    def _strays(self, charter: Charter) -> list[Path]:
        return [root for root, terms in self.running.items() if not charter.includes(terms)]

    def _assess_engines(self) -> None:
        starting = [engine for engine in self.engines.values() if engine.is_starting]
        others = [engine for engine in self.engines.values() if not engine.is_starting]
        verdicts = [engine.assess() for engine in others]
        verdicts += in_parallel(SupervisedEngine.assess, starting)
        for failure, terms in filter(None, verdicts):
            self._blame(failure, terms)

    def _blame(self, failure: Refusal, terms: Terms) -> None:
        """New settings are suspected first. If the former ones fail too, they are cleared."""
        served = self.last_served
        if isinstance(failure, EngineFailure) and served and terms.settings != served.settings:
            self.rejected = (terms.settings, failure.finding)
        else:
            self.rejected, self.engines[terms.data_dir].failure = None, failure
