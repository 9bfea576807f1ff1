"""Lends the fleet to a reshard's switch. `reshard.engine.Engine` says what each call promises."""

import logging
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Protocol

from kiwi_model.reasons import RouterReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar.control.backups import Backups
from kiwi_sidecar.failures import as_refusals
from kiwi_sidecar.jobs import Cancelled
from kiwi_sidecar.processes import rehearsal
from kiwi_sidecar.processes.engine import FIRST_DELAY_SECONDS, SupervisedEngine
from kiwi_sidecar.processes.group import Fleet, in_parallel
from kiwi_sidecar.processes.plan import Charter, Roots
from kiwi_sidecar.processes.startup import NO_LAUNCHER, EngineFailure
from kiwi_sidecar.reshard.engine import EngineAway
from kiwi_sidecar.reshard.journal import Interrupted

log = logging.getLogger(__name__)

_ROUTER_POLL_SECONDS = 0.005


class Authority(Protocol):
    """The supervisor, as a switch needs it."""

    def roots(self) -> Roots: ...

    def charter_for_switch(self) -> Charter | None:
        """None if the store is to stay stopped."""

    def admit_switch(self, instances: Collection[int]) -> None:
        """Passes the gate for these, and fences former epochs."""

    def wake(self) -> None: ...


class Switchover:
    def __init__(self, fleet: Fleet, authority: Authority, backups: Backups) -> None:
        self._fleet, self._authority, self._starter = fleet, authority, fleet.starter
        self._backups = backups

    def stop(self, instances: Collection[int]) -> None:
        self._fleet.is_held = True
        with self._fleet.turn:
            self._withdraw(instances)

    def start(self, instances: Collection[int]) -> None:
        with self._fleet.turn:
            self._fleet.is_held = True
            try:
                with as_refusals():
                    self._serve(instances)
            except Cancelled:  # a shutdown says nothing about the new generation
                raise Interrupted from None
            except EngineAway:
                self.release()
                raise
            except Refusal:
                self._withdraw(instances)
                raise
            self.release()

    def release(self) -> None:
        self._fleet.is_held = False
        self._authority.wake()

    def rehearse(self, data_dir: Path, db_instance_num: int, types: Mapping[bytes, str]) -> None:
        served = self._fleet.last_served
        settings = served.settings if served else {}
        rehearsal.rehearse(self._starter, data_dir, db_instance_num, settings, types)

    def wait_for_backup(self, since: datetime) -> Finding | None:
        return self._backups.wait_for_one(since)

    def _roots_of(self, instances: Collection[int]) -> Roots:
        roots, wanted = self._authority.roots(), set(instances)
        return {root: numbers for root, numbers in roots.items() if wanted.intersection(numbers)}

    def _withdraw(self, instances: Collection[int]) -> None:
        self._fleet.stopped_for_switch = True
        try:
            self._fleet.withdraw(self._roots_of(instances))
        except Refusal as refusal:
            # One slow command should cost neither its client the reply nor the reshard its copy.
            if refusal.reason == RouterReason.NOT_DRAINED:
                raise EngineAway("an engine owed replies for too long to be stopped") from None
            raise

    def _serve(self, instances: Collection[int]) -> None:
        charter = self._authority.charter_for_switch()
        if charter is None:
            raise EngineAway("the store is declared stopped")
        self._fleet.make_way(charter)
        self._start_engines(charter, self._roots_of(instances))
        self._publish(charter)

    def _start_engines(self, charter: Charter, roots: Roots) -> None:
        """An engine that is killed while it starts says nothing about the layout: try again."""
        engines = {root: self._fleet.engines[root] for root in roots}
        give_up_at = time.monotonic() + self._starter.timeout_seconds

        def serves(engine: SupervisedEngine) -> bool:
            try:
                engine.await_serving()
            except EngineFailure as failure:
                log.warning("%s", failure)
                if not failure.was_killed or time.monotonic() > give_up_at:
                    raise
                engine.halt()
                return False
            return True

        while True:
            if missing := [root for root, engine in engines.items() if engine.terms is None]:
                if (token := self._starter.launcher.token()) is None:
                    raise EngineAway(NO_LAUNCHER)
                self._authority.admit_switch([one for root in missing for one in roots[root]])
                for root in missing:
                    engines[root].order(token, charter.terms_for(root))
            if all(in_parallel(serves, engines.values())):
                return
            self._starter.closing.wait(FIRST_DELAY_SECONDS)

    def _publish(self, charter: Charter) -> None:
        """Once the router is up, and again if it is killed meanwhile. A router that fails says
        nothing about the layout."""
        router = self._fleet.router
        give_up_at = time.monotonic() + self._starter.timeout_seconds
        while not router.failure and time.monotonic() < give_up_at:
            with suppress(Refusal):  # the router keeps its own failure
                router.prepare(charter.choices.entrance)
                if router.is_up:
                    return self._fleet.publish(charter)
            if self._starter.closing.wait(_ROUTER_POLL_SECONDS):
                raise Interrupted
            router.look()
        raise EngineAway("the router was not running")
