"""Keeps one store serving, or says why it will not.

Each pass reads the declaration, judges the volume if that is due, and takes one step. No engine
starts without a gate pass made for that start. What would be refused at a start is only a warning
while all engines run. Once a start is refused nothing serves: the volume is left unlocked, and
judged again until it is mended. A stopped store is left unlocked too.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace

from kiwi_model.protocol import Declaration, Intent, Report
from kiwi_model.reasons import ServiceReason, VolumeReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.state import StoreState
from kiwi_sidecar.control.backups import Backups, standing_of
from kiwi_sidecar.control.bootstrap import Bootstrap, store_lost
from kiwi_sidecar.control.cadence import Cadence
from kiwi_sidecar.control.cutover import Switchover
from kiwi_sidecar.control.declarations import Declared
from kiwi_sidecar.control.epochs import require_epoch
from kiwi_sidecar.control.metrics.sizes import Gauge
from kiwi_sidecar.control.reports import NOT_READY, Verdict, report_of_service
from kiwi_sidecar.control.session import Session, has_work_while_stopped
from kiwi_sidecar.control.settings import Site, choose
from kiwi_sidecar.control.space import SpaceKeeper
from kiwi_sidecar.control.syncer import Syncer
from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.failures import as_refusals
from kiwi_sidecar.jobs import Cancelled
from kiwi_sidecar.processes.group import Fleet
from kiwi_sidecar.processes.launcher import Launcher
from kiwi_sidecar.processes.plan import Charter, Choices, Roots, roots_of
from kiwi_sidecar.processes.router import SupervisedRouter
from kiwi_sidecar.processes.startup import Starter
from kiwi_sidecar.processes.vector_guard import protect_vectors
from kiwi_sidecar.volume import gate, recovery
from kiwi_sidecar.volume.store import read_state

log = logging.getLogger(__name__)

_PASS_SECONDS = 0.1
_BRISK_PASS_SECONDS = 0.01


class Supervisor:
    def __init__(
        self,
        site: Site,
        launcher: Launcher,
        router: SupervisedRouter,
        read_declaration: Callable[[], Declared],
        *,
        start_timeout_seconds: float,
    ) -> None:
        self.closing = threading.Event()
        self.fleet = Fleet(Starter(launcher, start_timeout_seconds, self.closing), router)
        self.syncer = Syncer(site.volume, self.fleet)
        self.syncer.start()
        self.verdict = Verdict()
        self.site = site
        self.backups = Backups(
            site, read_declaration, lambda: standing_of(self.verdict, self.fleet), self.closing
        )
        self._bootstrap = Bootstrap(site, read_declaration, self.closing)
        self._gauge = Gauge(site.volume)
        self.space = SpaceKeeper(site.volume, self.fleet, lambda: self.known_state, self.closing)
        self._read_declaration = read_declaration
        self.session: Session | None = None
        self._session_lock = threading.RLock()  # a request must not meet a store that is closing
        self._accepted: Declaration | None = None  # the latest that passed the gate
        self._state: StoreState | None = None  # as last read, for the report of a refusal
        self._attempted: object = None  # what the engines' failures so far are about
        self._cadence = Cadence()
        self._synced_stops = 0
        self._choices: Choices | None = None  # the latest made under an accepted declaration
        self._choice_warnings: list[Finding] = []
        self._wake = threading.Event()

    # From any thread.

    def wake(self) -> None:
        self._wake.set()

    def close(self) -> None:
        self.closing.set()
        self.wake()

    def report(self) -> Report:
        others = [*self._choice_warnings, *self.backups.warnings, self.syncer.failure]
        others += self.space.warnings
        report = report_of_service(self.verdict, self.session, self.fleet, self._gauge, others)
        transfers = {"backup": self.backups.report, "restore": self._bootstrap.restore}
        return report.model_copy(update=transfers)

    @property
    def known_state(self) -> StoreState | None:
        return session.store.state if (session := self.session) else self._state

    def intend(self, intent: Intent) -> None:
        with self._session_lock:
            self._open_session().intend(intent, self.verdict.refusal)

    def abort(self, epoch: int | None) -> None:
        with self._session_lock:
            session = self._open_session()
            if epoch is not None:
                require_epoch(session.store.state, epoch)
            session.resharder.abort()

    # From a reshard's thread, which has the turn: `switchover.Authority`. These go by the accepted
    # declaration, so that a bad edit cannot strand a switch.

    def roots(self) -> Roots:
        assert self.session
        return roots_of(self.site.volume, self.session.store.state.layout)

    def charter_for_switch(self) -> Charter | None:
        assert self.session and self._accepted
        return None if self._is_stopped() else self._charter(self._accepted)

    def admit_switch(self, instances: Collection[int]) -> None:
        assert self.session and self._accepted
        self._pass_gate(self._accepted, self.session.store.state, starting=instances)
        self._clear_for_start(instances, self._charter(self._accepted))

    # From the one thread that supervises.

    def step(self) -> None:
        """One pass, and the wait for the next."""
        self._wake.clear()
        self.fleet.watch()
        keeps_session = True
        with self.fleet.turn:
            if not self.fleet.is_held:
                keeps_session = self._act()
                self._tend_router()
        if not keeps_session:
            self.end_session()
        if not self.fleet.is_starting:  # or else `watch` does the waiting
            self._wake.wait(_BRISK_PASS_SECONDS if self.fleet.router.is_starting else _PASS_SECONDS)

    def end_session(self, *, stop_serving: bool = False) -> None:
        def stop() -> None:
            if stop_serving:
                with self.fleet.turn:
                    self.fleet.halt_all()
                    self._sync_after_stop()

        with self._session_lock:
            if self.session:
                if self._is_stopped():  # a request may have changed it since the judgement
                    self.verdict = replace(self.verdict, state=self.session.store.state)
                self.session.end(stop)
            else:
                stop()
            self.session = self._accepted = self._choices = None

    def _act(self) -> bool:
        """Returns whether the store may stay open."""
        began, declared = time.monotonic(), None
        try:
            with as_refusals():
                declared = self._read_declaration()
                if (attempt := (declared, self._epoch())) != self._attempted:
                    self._attempted = attempt
                    self.fleet.forgive()
                if declared.declaration.stopped:
                    self.fleet.halt_all()
                self._sync_after_stop()
                self._expect_roots()
                if not self.fleet.is_complete:
                    return self._tend_stopped(declared)
                if not self.fleet.is_starting:  # a recovery is rewriting what the gate reads
                    self._tend_running(declared)
                return True
        except Cancelled:  # closing
            return True
        except Refusal as refusal:
            if refusal.finding != self.verdict.refusal:
                log.warning("%s", refusal)
            # A refused volume gets no more writes, nor a reshard.
            if not self.fleet.is_complete and refusal.reason != ServiceReason.VECTORS_UNSETTLED:
                with suppress(Refusal):  # a stuck engine keeps its instance locked
                    self.fleet.halt_all()
            self.verdict = Verdict(declared, self._state, refusal.finding)
            self._cadence.again(began)
            return bool(self.fleet.running)

    def _expect_roots(self) -> None:
        """Engines that the state does not name are judged as they are, while they serve."""
        running = self.fleet.running.keys()
        if state := self.known_state or (self._read_state() if running else None):
            roots = roots_of(self.site.volume, state.layout)
            if running <= roots.keys():
                self.fleet.expect(roots)

    def _tend_running(self, declared: Declared) -> None:
        declaration, began = declared.declaration, time.monotonic()
        if self._cadence.is_due(self._subject(declared)):
            state = self._state = self.session.store.state if self.session else self._read_state()
            if state is None:
                raise store_lost(declaration)
            warnings = self._pass_gate(declaration, state, starting=None)
            self._accept(declaration)
            self.verdict = Verdict(declared, state, None, warnings)
            if warnings:
                self._cadence.again(began)
        if self.session and self.fleet.engines_serve and not self.verdict.refusal:
            if declaration.store_id is None:
                self._choice_warnings = []
            elif self.fleet.restart_outdated(self._charter(declaration)):
                self.wake()

    def _tend_stopped(self, declared: Declared) -> bool:
        """Starts the engines that are missing, which may be all of them."""
        declaration, began = declared.declaration, time.monotonic()
        # A reshard that took engines away owes them back, whatever has been declared since.
        judged = (self.fleet.stopped_for_switch and self._accepted) or declaration
        token = self.fleet.token_if_due() if judged.store_id and not declaration.stopped else None
        is_due = self._cadence.is_due(self._subject(declared))
        if not is_due and (token is None or self.verdict.refusal):
            return True
        state = self._read_state() or self._fill_volume(declared)
        if state is None:
            self.verdict = Verdict(declared)
            self._cadence.again(began)
            return False
        roots, running = roots_of(self.site.volume, state.layout), self.fleet.running
        missing = [number for root in roots.keys() - running.keys() for number in roots[root]]
        warnings = self._pass_gate(judged, state, starting=missing)
        self._choose(state, declaration)
        if is_kept := not declaration.stopped or has_work_while_stopped(state):
            self._accept(judged)
        if self.session and not self.session.agrees_with(state):
            self._cadence.judged = None
            return False
        if token:
            charter = self._charter(declaration)
            self._clear_for_start(missing, charter)
            self.fleet.launch(token, charter)
        self.verdict = Verdict(declared, state, None, warnings)
        if token and self.fleet.is_complete and not warnings:
            self._cadence.judged = self._subject(declared)
        else:
            self._cadence.again(began)
        return is_kept

    def _tend_router(self) -> None:
        """Also while the declaration would be refused, since engines that run stay in reach."""
        if self._is_stopped():
            return
        state, choices = self.known_state, self._choices or self.fleet.last_served
        declared, is_well = (
            self.verdict.declared,
            self.fleet.engines_serve and not self.verdict.refusal,
        )
        if state and choices and declared and not is_well:
            with suppress(Refusal):  # a password and disabled commands need no engine's restart
                entrance = self._choose(state, declared.declaration).entrance
                choices = replace(choices, entrance=entrance)
        charter = Charter(self.site.volume, state, choices) if state and choices else None
        self.fleet.tend_router(charter)

    def _is_stopped(self) -> bool:
        declared = self.verdict.declared
        return declared is not None and declared.declaration.stopped

    def _subject(self, declared: Declared) -> object:
        return declared, self.fleet.is_complete, self._epoch()

    def _epoch(self) -> int | None:
        state = self.known_state
        return state.epoch if state else None

    def _read_state(self) -> StoreState | None:
        """None if the volume is empty."""
        self._state = None
        try:
            self._state = read_state(self.site.volume)
        except Refusal as refusal:
            if refusal.reason != VolumeReason.VOLUME_EMPTY:
                raise
        return self._state

    def _fill_volume(self, declared: Declared) -> StoreState | None:
        if declared.declaration.store_id or self.fleet.running:
            raise store_lost(declared.declaration)
        if not declared.was_sent:
            return None
        if self.verdict.declared != declared:
            self.verdict = Verdict(declared)
        self._bootstrap.fill(declared.declaration)
        return self._read_state()

    def _pass_gate(
        self, declaration: Declaration, state: StoreState, *, starting: Collection[int] | None
    ) -> tuple[Finding, ...]:
        """For the instances that are to start, or with None for a store that is serving."""
        return gate.check(
            self.site.volume,
            state,
            topologies=[one for one in (declaration.topology, declaration.reshard_topology) if one],
            accept_former=True,
            store_id=declaration.store_id,
            serving=starting is None,
            instances=starting,
        )

    def _accept(self, declaration: Declaration) -> None:
        if declaration.store_id is None:
            return
        with self._session_lock:
            self._accepted = declaration
            if self.session is None:
                switchover = Switchover(self.fleet, self, self.backups)
                self.session = Session(self.site.volume, self.syncer, switchover)
                self.session.begin()

    def _clear_for_start(self, instances: Collection[int], charter: Charter) -> None:
        assert self.session
        self.space.reserve.make_room_to_start()
        self.session.store.raise_epoch_floor()
        paths = [charter.volume / charter.state.layout.instances[one].path for one in instances]
        recovery.keep_wals(paths)
        protect_vectors(paths, charter.choices.settings, self.closing)
        failpoint("engine-admitted")

    def _charter(self, declaration: Declaration) -> Charter:
        assert self.session
        state = self.session.store.state
        self._choices = self._choose(state, declaration)
        return Charter(self.site.volume, state, self._choices)

    def _choose(self, state: StoreState, declaration: Declaration) -> Choices:
        choices, self._choice_warnings = choose(self.site, state, declaration, self.fleet)
        return choices

    def _sync_after_stop(self) -> None:
        if not self.fleet.is_complete and self._synced_stops != self.fleet.stops:
            self.syncer.sync_after_stop()
        self._synced_stops = self.fleet.stops

    def _open_session(self) -> Session:
        verdict = self.verdict
        if self._is_stopped() and verdict.declared and verdict.state and not verdict.refusal:
            self._accept(verdict.declared.declaration)  # until the next judgement
        if self.session is None:
            raise Refusal.of(verdict.refusal or NOT_READY)
        return self.session
