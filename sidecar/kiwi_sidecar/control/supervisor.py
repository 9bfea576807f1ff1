"""Keeps one store serving, or says why it will not.

Each pass observes, asks `decide` for one step, and acts on it. Only this loop starts and stops the
store's engines, and only `_start_engines` starts one, with a permit from the gate.

What would be refused at a start is only a warning while all engines run. Once a start is refused
nothing serves: the volume is left unlocked, and checked again until it is mended. A stopped store
is left unlocked too.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import assert_never

from kiwi_model.protocol import Declaration, Intent, Usage
from kiwi_model.reasons import ServiceReason, VolumeReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.state import StoreState
from kiwi_sidecar.control.backups import Backups, StoreCondition
from kiwi_sidecar.control.bootstrap import Bootstrap, store_lost
from kiwi_sidecar.control.cutover import Cutover, Request
from kiwi_sidecar.control.decide import Observation, Step, decide
from kiwi_sidecar.control.declarations import NOT_READY, Declared, Verdict
from kiwi_sidecar.control.open_store import OpenStore, has_work_while_stopped
from kiwi_sidecar.control.space import SpaceKeeper
from kiwi_sidecar.control.syncer import Syncer
from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.failures import as_refusals
from kiwi_sidecar.jobs import Cancelled
from kiwi_sidecar.processes.engine import NO_LAUNCHER, Starter
from kiwi_sidecar.processes.launcher import Launcher
from kiwi_sidecar.processes.plan import (
    Roots,
    ServingPlan,
    StoreOptions,
    UserSettings,
    choose,
    roots_of,
)
from kiwi_sidecar.processes.router import SupervisedRouter
from kiwi_sidecar.processes.serving import ServingProcesses
from kiwi_sidecar.processes.vector_guard import protect_vectors
from kiwi_sidecar.reshard.engine import EngineAway
from kiwi_sidecar.reshard.errors import Interrupted
from kiwi_sidecar.volume import gate, recovery
from kiwi_sidecar.volume.store import read_state

log = logging.getLogger(__name__)

_PASS_SECONDS = 0.1
_BRISK_PASS_SECONDS = 0.01
_RECHECK_SECONDS = 1
_RECHECK_COST_FACTOR = 20  # a slow check, such as a failed adoption, is made less often
_LONGEST_RECHECK_SECONDS = 60


class Supervisor:
    def __init__(
        self,
        options: StoreOptions,
        launcher: Launcher,
        router: SupervisedRouter,
        read_declaration: Callable[[], Declared],
        *,
        start_timeout_seconds: float,
    ) -> None:
        self.options, self.closing = options, threading.Event()
        volume, closing = options.volume, self.closing
        self.processes = ServingProcesses(Starter(launcher, start_timeout_seconds, closing), router)
        self.syncer = Syncer(volume, self.processes)
        self.syncer.start()
        self.backups = Backups(options, read_declaration, self._condition, closing)
        self.bootstrap = Bootstrap(options, read_declaration, closing)
        self.space = SpaceKeeper(volume, self.processes, lambda: self.known_state, closing)
        self.verdict = Verdict()
        self.settings_warnings: list[Finding] = []
        self.usage: Usage | None = None  # set by the thread that measures
        self.opened: OpenStore | None = None
        self._opening = threading.RLock()  # a request must not meet a store that is closing
        self._wake = threading.Event()
        self._read_declaration = read_declaration
        self._declared: Declared | None = None  # as this pass read it
        self._fault: Refusal | None = None  # what this pass met while it observed
        self._state: StoreState | None = None  # as last read from the disk
        self._was_found_empty = False
        self._settings: UserSettings | None = None  # chosen under an accepted declaration
        self._attempted: tuple[object, object] = (None, None)  # what past failures are about
        self._checked: object = None  # what the last check was about
        self._recheck_at = 0.0
        self._last_why = ""

    # From any thread.

    def wake(self) -> None:
        self._wake.set()

    def close(self) -> None:
        self.closing.set()
        self.wake()

    @property
    def known_state(self) -> StoreState | None:
        return opened.store.state if (opened := self.opened) else self._state

    def intend(self, intent: Intent) -> None:
        with self._opening:
            self._open_for_request().intend(intent, self.verdict.refusal)

    def abort(self, epoch: int | None) -> None:
        with self._opening:
            self._open_for_request().abort(epoch)

    def _open_for_request(self) -> OpenStore:
        verdict = self.verdict
        if verdict.declared and verdict.is_stopped and verdict.state and not verdict.refusal:
            self._open(verdict.declared.declaration)  # until the next check
        if self.opened is None:
            raise Refusal.of(verdict.refusal or NOT_READY)
        return self.opened

    def _open(self, declaration: Declaration) -> None:
        """For a declaration that has passed the gate."""
        if declaration.store_id is None:
            return
        if opened := self.opened:  # with no lock, which a request may hold for seconds
            opened.accepted = declaration
            return
        with self._opening:
            cutover = Cutover(self.processes, self.backups, self._wake, self._engines_spare_memory)
            volume = self.options.volume
            self.opened = self.opened or OpenStore(volume, declaration, self.syncer, cutover)

    def _engines_spare_memory(self) -> float:
        limit, usage = self.options.engine_memory_limit or math.inf, self.usage
        return limit - (usage.engine_memory_bytes if usage else 0)

    def _condition(self) -> StoreCondition:
        verdict, processes = self.verdict, self.processes
        known = verdict.state or (verdict.declared.declaration if verdict.declared else None)
        return StoreCondition(
            store_id=known.store_id if known else None,
            refusal=None if processes.is_complete else verdict.refusal,
            is_running=bool(processes.running),
            is_in_flux=processes.is_switching or processes.is_starting,
        )

    # From the loop's thread.

    def step(self) -> None:
        """One pass, and the wait for the next."""
        self._wake.clear()
        began, processes = time.monotonic(), self.processes
        step, why = decide(self._observe())
        if why != self._last_why:
            log.debug("%s, since %s", step.name, why)
            self._last_why = why
        is_idle = step in (Step.WAIT, Step.COMPACT)
        try:
            with as_refusals():
                self._act(step, began)
        except Cancelled:  # closing
            return
        except Refusal as refusal:
            self._refuse(refusal, began)
            is_idle = True
        if not processes.is_switching and not self.verdict.is_stopped:
            processes.tend_router(self._plan_for_router())
        if is_idle and not processes.is_starting:  # or else `watch` does the waiting
            self._wake.wait(_BRISK_PASS_SECONDS if processes.router.is_starting else _PASS_SECONDS)

    def close_store(self, *, stop_serving: bool = False) -> None:
        def last_step() -> None:
            self.processes.is_switching = False
            if stop_serving:
                self.processes.halt_all()
                self._sync_wals()

        with self._opening:
            if self.opened:
                if self.verdict.is_stopped:  # a request may have changed it since the check
                    self.verdict = replace(self.verdict, state=self.opened.store.state)
                self.opened.close(last_step)
            else:
                last_step()
            self.opened = self._settings = None

    # Observing.

    def _observe(self) -> Observation:
        processes, requests = self.processes, self.opened.cutover.requests if self.opened else ()
        processes.watch()
        requested = requests[0].step if requests else None
        self._declared = self._fault = None
        has_outdated_engines = False
        if not (requested or processes.is_switching):
            try:
                with as_refusals():
                    self._declared = self._read_declaration()
                    self._follow_layout()
                    has_outdated_engines = self._has_outdated_engines(self._declared.declaration)
            except Refusal as refusal:
                self._fault = refusal
        declared = self._declared
        if (attempt := (declared or self._attempted[0], self._epoch())) != self._attempted:
            self._attempted = attempt
            processes.reset_back_off()
        return Observation(
            requested=requested,
            is_switching=processes.is_switching,
            has_fault=self._fault is not None,
            is_declared_stopped=bool(declared and declared.declaration.stopped),
            has_store_id=bool(declared and self._declaration_for_gate().store_id),
            was_sent=bool(declared and declared.was_sent),
            is_check_due=self._is_check_due(),
            was_refused=self.verdict.refusal is not None,
            was_found_empty=self._was_found_empty,
            is_halted=processes.is_halted,
            any_engine_runs=bool(processes.running),
            all_engines_run=processes.is_complete,
            is_starting=processes.is_starting,
            has_unsynced_stop=processes.has_unsynced_stop,
            can_start=processes.token_if_due() is not None,
            has_outdated_engines=has_outdated_engines,
            may_compact=bool(
                self.opened and self.opened.store.state.compaction and processes.engines_serve
            ),
        )

    def _follow_layout(self) -> None:
        """Engines that the state does not name are checked as they are, while they serve."""
        running = self.processes.running.keys()
        if state := self.known_state or (self._read_state() if running else None):
            roots = roots_of(self.options.volume, state.layout)
            if running <= roots.keys():
                self.processes.expect(roots)

    def _has_outdated_engines(self, declaration: Declaration) -> bool:
        """Only by a declaration that has passed the gate."""
        has_passed = self.verdict.declared == self._declared and not self.verdict.refusal
        if not (has_passed and self.opened and self.processes.engines_serve):
            return False
        if declaration.store_id is None:
            self.settings_warnings = []
            return False
        return bool(self.processes.outdated(self._plan(declaration)))

    def _is_check_due(self) -> bool:
        return self._checked != self._subject() or time.monotonic() >= self._recheck_at

    def _subject(self) -> object:
        return self._declared, self.processes.is_complete, self._epoch()

    def _epoch(self) -> int | None:
        return state.epoch if (state := self.known_state) else None

    def _declaration_for_gate(self) -> Declaration:
        """A reshard that took engines away owes them back, whatever has been declared since."""
        if self.opened and self.processes.stopped_for_switch:
            return self.opened.accepted
        assert self._declared
        return self._declared.declaration

    def _read_state(self) -> StoreState | None:
        """None if the volume is empty."""
        self._state = None
        try:
            self._state = read_state(self.options.volume)
        except Refusal as refusal:
            if refusal.reason != VolumeReason.VOLUME_EMPTY:
                raise
        return self._state

    # Acting.

    def _act(self, step: Step, began: float) -> None:
        self._was_found_empty = False
        match step:
            case Step.STOP_FOR_SWITCH | Step.START_FOR_SWITCH | Step.END_SWITCH:
                assert self.opened
                self._answer(self.opened.cutover.requests.popleft())
            case Step.STOP:
                self.processes.halt_all()
            case Step.SYNC_WALS:
                self._sync_wals()
            case Step.REFUSE:
                assert self._fault
                raise self._fault
            case Step.REFUSE_AS_LOST:
                raise store_lost(self._declaration_for_gate())
            case Step.AWAIT_DECLARATION:
                self._leave_empty(began)
            case Step.FILL_VOLUME:
                self._fill_volume(began)
            case Step.CHECK_IDLE:
                self._check_missing(began, token=None)
            case Step.START:
                self._check_missing(began, token=self.processes.token_if_due())
            case Step.CHECK_SERVING:
                self._check_serving(began)
            case Step.RESTART:
                self.processes.stop_outdated(self._plan(self._declaration_for_gate()))
            case Step.COMPACT:
                assert self.opened
                self.opened.resharder.compact_if_due()
            case Step.WAIT:
                pass
            case _:
                assert_never(step)

    def _refuse(self, refusal: Refusal, began: float) -> None:
        if refusal.finding != self.verdict.refusal:
            log.warning("%s", refusal)
        # A refused volume gets no more writes, nor a reshard.
        if not self.processes.is_complete and refusal.reason != ServiceReason.VECTORS_UNSETTLED:
            with suppress(Refusal):  # a stuck engine keeps its instance locked
                self.processes.halt_all()
        self._conclude(Verdict(self._declared, self._state, refusal.finding), began)
        if not self.processes.running:
            self.close_store()

    def _conclude(self, verdict: Verdict, began: float) -> None:
        """A store that runs with nothing amiss is checked again only when something changes."""
        self.verdict, self._checked, now = verdict, self._subject(), time.monotonic()
        delay = max(_RECHECK_SECONDS, (now - began) * _RECHECK_COST_FACTOR)
        is_well = self.processes.is_complete and not (verdict.refusal or verdict.warnings)
        self._recheck_at = math.inf if is_well else now + min(delay, _LONGEST_RECHECK_SECONDS)

    def _sync_wals(self) -> None:
        if self.processes.take_stops():
            self.syncer.sync_after_stop()

    def _fill_volume(self, began: float) -> None:
        if self.verdict.declared != self._declared:
            self.verdict = Verdict(self._declared)
        self.bootstrap.fill(self._declaration_for_gate())
        if self._read_state() is None:
            self._leave_empty(began)

    def _leave_empty(self, began: float) -> None:
        self._conclude(Verdict(self._declared), began)
        self.close_store()

    def _check_serving(self, began: float) -> None:
        assert self._declared
        declaration = self._declared.declaration
        state = self._state = self.opened.store.state if self.opened else self._read_state()
        if state is None:
            self._was_found_empty = True
            return
        warnings = gate.check_serving(self.options.volume, state, declaration)
        self._open(declaration)
        if declaration.store_id and self.processes.engines_serve:
            self._plan(declaration)  # so that the verdict comes with the settings' warnings
        self._conclude(Verdict(self._declared, state, None, warnings), began)

    def _check_missing(self, began: float, *, token: str | None) -> None:
        """Checks the instances that have no engine. With a launcher's token, it starts them."""
        assert self._declared
        declaration, passing = self._declared.declaration, self._declaration_for_gate()
        if (state := self._read_state()) is None:
            self._was_found_empty = True
            return
        missing = self._missing(roots_of(self.options.volume, state.layout))
        permit = gate.admit(self.options.volume, state, passing, missing)
        self._choose(state, declaration)  # bad settings are refused before the store is locked
        if stays_open := not declaration.stopped or has_work_while_stopped(state):
            self._open(passing)
        if self.opened and not self.opened.agrees_with(state):
            self._checked = None
            self.close_store()
            return
        if token:
            self._start_engines(permit, self._plan(declaration), token, backs_off=True)
        self._conclude(Verdict(self._declared, state, None, permit.warnings), began)
        if not stays_open:
            self.close_store()

    def _start_engines(
        self, permit: gate.Permit, plan: ServingPlan, token: str, *, backs_off: bool
    ) -> Refusal | None:
        """Returns the first refusal of an order, if there is one."""
        assert self.opened
        self.space.reserve.make_room_to_start()
        self.opened.store.raise_epoch_floor()
        recovery.cut_wals(permit.wal_ends)
        recovery.keep_wals(permit.directories)
        protect_vectors(permit.directories, plan.chosen.settings, self.closing)
        failpoint("engine-admitted")
        return self.processes.start(permit, plan, token, backs_off=backs_off)

    def _missing(self, roots: Roots) -> list[int]:
        return [one for root in roots.keys() - self.processes.running.keys() for one in roots[root]]

    # A reshard's switch. It goes by the accepted declaration, so that a bad edit cannot strand it.

    def _answer(self, request: Request) -> None:
        self.processes.is_switching = request.step is not Step.END_SWITCH
        try:
            if request.step is Step.STOP_FOR_SWITCH:
                self.processes.stop_for_switch(self._roots_with(request.instances))
            elif request.step is Step.START_FOR_SWITCH:
                self._start_for_switch(self._roots_with(request.instances))
        except Exception as error:  # the reshard decides what follows from it
            request.outcome.set_exception(error)
        else:
            request.outcome.set_result(None)

    def _start_for_switch(self, roots: Roots) -> None:
        try:
            with as_refusals():
                self._serve_switched(roots)
        except Cancelled:  # a shutdown says nothing about the new generation
            raise Interrupted from None
        except EngineAway:
            self.processes.is_switching = False
            raise
        except Refusal:
            self.processes.stop_for_switch(roots)
            raise
        self.processes.is_switching = False

    def _serve_switched(self, roots: Roots) -> None:
        assert self.opened
        if self.verdict.is_stopped:
            raise EngineAway("the store is declared stopped")
        processes, accepted, store = self.processes, self.opened.accepted, self.opened.store
        plan = self._plan(accepted)
        processes.stop_strays(plan)
        give_up_at = time.monotonic() + processes.starter.timeout_seconds
        while True:
            if missing := self._missing(roots):
                if (token := processes.starter.launcher.token()) is None:
                    raise EngineAway(NO_LAUNCHER)
                permit = gate.admit(self.options.volume, store.state, accepted, missing)
                if refusal := self._start_engines(permit, plan, token, backs_off=False):
                    raise refusal
            if processes.await_engines(roots, give_up_at):
                return processes.await_routing(plan)

    def _roots_with(self, instances: Collection[int]) -> Roots:
        assert self.opened
        roots, wanted = (
            roots_of(self.options.volume, self.opened.store.state.layout),
            set(instances),
        )
        return {root: numbers for root, numbers in roots.items() if wanted.intersection(numbers)}

    # The user's settings.

    def _plan(self, declaration: Declaration) -> ServingPlan:
        assert self.opened
        state = self.opened.store.state
        self._settings = self._choose(state, declaration)
        return ServingPlan(
            self.options.volume, state, self._settings, self.options.engine_memory_limit
        )

    def _plan_for_router(self) -> ServingPlan | None:
        """Also while the declaration would be refused, since engines that run stay in reach."""
        state, chosen = self.known_state, self._settings or self.processes.last_served
        if not (state and chosen):
            return None
        is_well = self.processes.engines_serve and not self.verdict.refusal
        if (declared := self.verdict.declared) and not is_well:
            with suppress(Refusal):  # a password and disabled commands need no engine's restart
                chosen = replace(
                    chosen, endpoint=self._choose(state, declared.declaration).endpoint
                )
        return ServingPlan(self.options.volume, state, chosen)

    def _choose(self, state: StoreState, declaration: Declaration) -> UserSettings:
        former, rejected = self.processes.last_served, self.processes.rejected
        is_port_open = self.processes.router.has_opened
        chosen, warnings = choose(
            self.options, state, declaration, former, rejected, is_port_open=is_port_open
        )
        for warning in warnings:
            if warning not in self.settings_warnings:
                log.warning("%s", warning)
        self.settings_warnings = warnings
        return chosen
