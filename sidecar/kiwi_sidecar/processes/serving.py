"""The processes that serve a store: the router, and behind it an engine for each data root. Under
Kiwi routing one data root holds all instances, and under Redis routing each has its own.

Only the supervisor's loop starts and stops them. Any thread may read the properties.
"""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from kiwi_model.reasons import RouterReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar.processes.engine import (
    FIRST_DELAY_SECONDS,
    EngineFailure,
    Starter,
    SupervisedEngine,
)
from kiwi_sidecar.processes.launcher import EngineConfig
from kiwi_sidecar.processes.plan import ClientEndpoint, Rejected, Roots, ServingPlan, UserSettings
from kiwi_sidecar.processes.probe import Probe, check_port_is_free
from kiwi_sidecar.processes.router import SupervisedRouter
from kiwi_sidecar.reshard.engine import EngineAway
from kiwi_sidecar.reshard.errors import Interrupted
from kiwi_sidecar.volume.gate import Permit

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 32
_PROBE_LOOK_SECONDS = 0.1
_ROUTER_POLL_SECONDS = 0.005
_LAUNCHER_GRACE_SECONDS = 15  # its container starts after the sidecar's


def in_parallel(action: Callable[[Item], Result], items: Collection[Item]) -> list[Result]:
    """Sees every call to its end before it raises the first error."""
    if len(items) <= 1:
        return list(map(action, items))
    with ThreadPoolExecutor(_MOST_THREADS) as pool:
        calls = [pool.submit(action, item) for item in items]
    return [call.result() for call in calls]


class ServingProcesses:
    def __init__(self, starter: Starter, router: SupervisedRouter) -> None:
        self.starter = starter
        self.router = router
        self.engines: Mapping[Path, SupervisedEngine] = {}  # replaced whole: reports take no lock
        self.is_switching = False  # from a reshard's `stop` until its `start` or `release`
        self.stopped_for_switch = False  # until every engine serves again
        self.last_served: UserSettings | None = None
        self.rejected: Rejected | None = None
        self._launcher_seen_at = time.monotonic()

    @property
    def running(self) -> dict[Path, EngineConfig]:
        """The engines that are starting or serving."""
        return {root: config for root, engine in self.engines.items() if (config := engine.config)}

    @property
    def is_complete(self) -> bool:
        return self._all(lambda engine: engine.config is not None)

    @property
    def is_starting(self) -> bool:
        return not self.is_switching and any(engine.is_starting for engine in self.engines.values())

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
            self.engines[root].probe and (self.router.is_listening or not config.is_routed)
            for root, config in self.running.items()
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
    def has_unsynced_stop(self) -> bool:
        return any(engine.has_stopped for engine in self.engines.values())

    @property
    def is_halted(self) -> bool:
        return not (self.running or self.stopped_for_switch or self.router.is_in_use)

    @property
    def misses_launcher(self) -> bool:
        is_overdue = time.monotonic() - self._launcher_seen_at > _LAUNCHER_GRACE_SECONDS
        return is_overdue and self.starter.launcher.token() is None

    def keep_probing(self) -> None:
        """On a thread of its own, so that a slow answer cannot delay a switch."""
        while not self.starter.closing.wait(_PROBE_LOOK_SECONDS):
            if not self.is_switching:
                probes = filter(None, (engine.probe for engine in self.engines.values()))
                in_parallel(Probe.take, [probe for probe in probes if probe.is_due])

    def take_stops(self) -> bool:
        """Whether an engine has ended since the last call."""
        has_stopped = self.has_unsynced_stop
        for engine in self.engines.values():
            engine.has_stopped = False
        return has_stopped

    def take_over(self) -> None:
        engines = {}
        for launch in self.starter.launcher.take_over():
            if launch.config.store_id is None or launch.config.data_dir in engines:
                launch.stop()
            else:
                log.info("Taking over the engine on %s", launch.config.data_dir)
                engines[launch.config.data_dir] = SupervisedEngine(self.starter, launch)
        self.engines = engines
        self.router.look()

    def expect(self, roots: Iterable[Path]) -> None:
        """Makes these the data roots. An engine on any other is remembered until it ends."""
        known = self.engines
        kept = {root: known.get(root) or SupervisedEngine(self.starter) for root in roots}
        self.engines = kept | {root: known[root] for root in self.running}

    def token_if_due(self) -> str | None:
        """What `start` needs. None while backing off, or while no launcher listens."""
        is_due = not self.engines or any(engine.is_due for engine in self.engines.values())
        return self.starter.launcher.token() if is_due else None

    def start(
        self, permit: Permit, plan: ServingPlan, token: str, *, backs_off: bool
    ) -> Refusal | None:
        """Orders the permitted engines. Returns the first refusal of an order, if there is one."""
        self.stop_strays(plan)
        first = None
        for root in plan.roots:
            engine = self.engines[root]
            if root in permit.roots and (engine.is_due or not backs_off):
                config = plan.config_for(root)
                try:
                    engine.order(permit, token, config)
                except Refusal as refusal:
                    engine.note_failure(refusal)
                    self._attribute(refusal, config)
                    first = first or refusal
        return first

    def await_engines(self, roots: Roots, give_up_at: float) -> bool:
        """False if one was killed while it started, which says nothing about its files."""

        def serves(engine: SupervisedEngine) -> bool:
            try:
                engine.await_serving()
            except EngineFailure as failure:
                log.warning("%s", failure)
                if not failure.was_killed or time.monotonic() > give_up_at:
                    raise
                engine.halt()
                self.starter.closing.wait(FIRST_DELAY_SECONDS)
                return False
            return True

        return all(in_parallel(serves, [self.engines[root] for root in roots]))

    def await_routing(self, plan: ServingPlan) -> None:
        """Publishes once the router is up, and again if it is killed meanwhile. A router that fails
        says nothing about the engines' files."""
        give_up_at = time.monotonic() + self.starter.timeout_seconds
        while not self.router.failure and time.monotonic() < give_up_at:
            with suppress(Refusal):  # the router keeps its own failure
                self.router.prepare(plan.chosen.endpoint)
                if self.router.is_up:
                    return self._publish(plan)
            if self.starter.closing.wait(_ROUTER_POLL_SECONDS):
                raise Interrupted
            self.router.look()
        raise EngineAway("the router was not running")

    def stop_for_switch(self, roots: Roots) -> None:
        self.stopped_for_switch = True
        try:
            self._withdraw(roots)
        except Refusal as refusal:
            # One slow command should cost neither its client the reply nor the reshard its copy.
            if refusal.reason == RouterReason.NOT_DRAINED:
                raise EngineAway("an engine owed replies for too long to be stopped") from None
            raise

    def stop_strays(self, plan: ServingPlan) -> None:
        """Ends the engines that have no part in the plan."""
        self.halt(self._strays(plan))
        self.expect(plan.roots)

    def halt(self, roots: Iterable[Path]) -> None:
        in_parallel(SupervisedEngine.halt, [self.engines[root] for root in roots])

    def _withdraw(self, roots: Roots) -> None:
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

    def outdated(self, plan: ServingPlan) -> Roots:
        return {
            root: plan.roots.get(root, ())
            for root, config in self.running.items()
            if not plan.is_met_by(config)
        }

    def stop_outdated(self, plan: ServingPlan) -> None:
        if self.last_served and self.last_served.endpoint.port != plan.chosen.endpoint.port:
            check_port_is_free(plan.chosen.endpoint)
        log.info("Restarting the engines that do not run as declared")
        self._withdraw(self.outdated(plan))

    def reset_back_off(self) -> None:
        """Something has changed, so the next start need not wait."""
        for engine in self.engines.values():
            engine.reset_back_off()

    def watch(self) -> None:
        """Notices what has come up, died or fallen silent."""
        if self.starter.launcher.token():
            self._launcher_seen_at = time.monotonic()
        if not self.is_switching:
            self._assess_engines()
            self.router.look()
            self._note_served()

    def tend_router(self, plan: ServingPlan | None) -> None:
        """Brings the router in line. With no plan, a store that serves is left as it is."""
        if not self.running and (self.failure or self.misses_launcher):
            self.router.stop()
        elif plan and self.running and not self._strays(plan):
            with suppress(Refusal):  # the router keeps its own failure, for the report
                self.router.prepare(plan.chosen.endpoint)
                self._publish(plan)

    def _publish(self, plan: ServingPlan) -> None:
        """Routes to the engines that have answered, and ends any hold in the same step.

        The port first opens only once all have. A router that replaces another opens it at once.
        """
        if self.router.has_opened or self.engines_serve:
            answered = {root: one for root, one in self.running.items() if self.engines[root].probe}
            self.router.route(plan.chosen.endpoint, plan.table(answered))
        self._note_served()

    def _note_served(self) -> None:
        if self.engines_serve:
            config, *others = self.running.values()
            self.stopped_for_switch = False
            endpoint = (
                self.router.endpoint
                if config.is_routed
                else ClientEndpoint(**dict(config.endpoint))
            )
            if endpoint and all(one.settings == config.settings for one in others):
                self.last_served = UserSettings(endpoint, config.settings)

    def _all(self, condition: Callable[[SupervisedEngine], bool]) -> bool:
        engines = self.engines
        return bool(engines) and all(map(condition, engines.values()))

    def _strays(self, plan: ServingPlan) -> list[Path]:
        return [root for root, config in self.running.items() if not plan.includes(config)]

    def _assess_engines(self) -> None:
        starting = [engine for engine in self.engines.values() if engine.is_starting]
        others = [engine for engine in self.engines.values() if not engine.is_starting]
        verdicts = [engine.assess() for engine in others]
        verdicts += in_parallel(SupervisedEngine.assess, starting)
        for failure, config in filter(None, verdicts):
            self._attribute(failure, config)

    def _attribute(self, failure: Refusal, config: EngineConfig) -> None:
        """New settings are suspected first. If the former ones fail too, they are cleared."""
        served = self.last_served
        if isinstance(failure, EngineFailure) and served and config.settings != served.settings:
            self.rejected = (config.settings, failure.finding)
        else:
            self.rejected, self.engines[config.data_dir].failure = None, failure
