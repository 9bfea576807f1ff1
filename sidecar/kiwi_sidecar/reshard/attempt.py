"""One try at a reshard, from wherever it stands to the commit. It only reads the old generation."""

import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from kiwi_model.engine_memory import rehearsal_bytes
from kiwi_model.reasons import ReshardReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.reshard.intents import wait_to_copy, wait_to_switch
from kiwi_model.reshard.request import Origin
from kiwi_model.state import Phase
from kiwi_model.topology.plans import Move
from kiwi_sidecar import memory
from kiwi_sidecar.files.snapshot import take_snapshot
from kiwi_sidecar.jobs import Result
from kiwi_sidecar.limits import thread_count
from kiwi_sidecar.reshard import resources
from kiwi_sidecar.reshard.engine import Engine
from kiwi_sidecar.reshard.errors import RETRY, UNCHANGED, Postponed
from kiwi_sidecar.reshard.handle import ReshardHandle
from kiwi_sidecar.reshard.switching import Switch
from kiwi_sidecar.reshard.tracking import Step, Tracker
from kiwi_sidecar.reshard.worker import Copied, Job, Reading, Steps, Worker

_REHEARSALS_AT_ONCE = 4
_WAIT_SECONDS = 0.2
_SECONDS_BETWEEN_PLANS = 10
# A round of replay takes about as long as the drain in the pause will.
_WANTED_ROUND_SECONDS = 0.015
_LONGEST_ROUND_SECONDS = 1.0
_ROUNDS_WITHOUT_GAIN = 8


class Attempt:
    def __init__(self, handle: ReshardHandle, engine: Engine | None, tracker: Tracker) -> None:
        self._handle, self._engine, self._tracker = handle, engine, tracker
        self._workspace = handle.workspace
        state = handle.store.state
        reshard, request = handle.reshard, handle.reshard.request
        move = Move.between(
            state.layout.placement, reshard.target, repair=request.repair, compact=request.compact
        )
        self._job = Job(
            workspace=self._workspace,
            source=state.layout,
            target=reshard.target,
            move=move,
            hidden=state.hidden,
            serving=engine is not None,
            threads=thread_count(),
        )
        self._rate_limit: int | None = None

    def run(self) -> None:
        handle, workspace, job = self._handle, self._workspace, self._job
        workspace.keep_reserve(job.move)
        is_fresh = handle.reshard.phase is Phase.PREPARING or not workspace.is_resumable
        is_fresh = is_fresh or not self._await_memory_to_resume()
        if is_fresh:
            handle.enter(Phase.PREPARING, copied_shares=())
            workspace.discard()
            self._await_clearance()
            workspace.create(job.source, job.target, job.move)
        self._began = datetime.now(UTC)
        job = replace(job, memory_bytes=handle.reshard.plan.memory_bytes_needed)
        with (
            resources.pins_for(workspace, job.source_paths) as self._pins,
            Worker(job, self._observe) as self._worker,
        ):
            if is_fresh:
                for number, source in job.source_paths.items():
                    take_snapshot(source, workspace.snapshot(number), place_wal=None)
                workspace.mark_resumable()
            self._copy()
            self._catch_up()
            self._tracker.begin(Step.SWITCHING)
            Switch(handle, self._engine).make(self._worker, job)

    @property
    def _backs_up(self) -> bool:
        is_asked_for = not self._handle.reshard.is_automatic
        return self._engine is not None and is_asked_for and self._engine.wants_backup()

    def _await_memory_to_resume(self) -> bool:
        """False if no job's end would bring it. The reshard then starts over, since only one that
        is preparing lets its pod be replaced by one with a higher limit."""
        plan = self._handle.reshard.plan
        while shortage := resources.memory_shortage(plan, None, backs_up=self._backs_up):
            if not memory.other_jobs_run():
                return False
            self._handle.check()
            self._wait_for(shortage)
        self._tracker.wait_for(None)
        return True

    def _wait_for(self, obstacle: Finding) -> None:
        current = self._tracker.progress.waiting_for
        if current is None or current.reason != obstacle.reason:  # figures move all the time
            self._tracker.wait_for(obstacle)
        self._handle.leaving.wait(_WAIT_SECONDS)

    def _await_clearance(self) -> None:
        """Waits for the approval, the switch window, space and memory. It pins no file."""
        handle, volume = self._handle, self._workspace.volume
        planned_at = -float("inf")
        while True:
            handle.check()
            reshard = handle.reshard
            if (obstacle := wait_to_copy(reshard, datetime.now(UTC))) is None:
                if time.monotonic() - planned_at > _SECONDS_BETWEEN_PLANS:
                    plan = resources.make_plan(volume, handle.store.state, reshard.request)
                    planned_at = time.monotonic()
                shortage = resources.shortage(volume, plan, self._engine, backs_up=self._backs_up)
                if shortage is None:
                    self._tracker.wait_for(None)
                    handle.amend(moment="plan-recorded", plan=plan)
                    return
                if reshard.request.origin is not Origin.SPEC:
                    raise Refusal.of(shortage)
                obstacle = shortage
            self._wait_for(obstacle)

    def _copy(self) -> None:
        reshard = self._handle.reshard
        self._handle.enter(Phase.COPYING, attempts=reshard.attempts + 1)
        self._measure_workload()
        self._tracker.begin(Step.COPYING, self._copied_share())
        self._call(Steps.copy)

    def _catch_up(self) -> None:
        self._handle.enter(
            Phase.CATCHING_UP, copied_shares=(1.0,) * len(self._job.source.instances)
        )
        self._tracker.begin(Step.CATCHING_UP)
        self._tracker.lag(self._call(Steps.catch_up))
        self._measure_workload()  # the store may have grown during a long copy
        self._tracker.begin(Step.VERIFYING)
        types = self._call(Steps.reach_cut)
        is_repair = self._handle.reshard.request.repair
        if is_repair:  # it adds rows, so it must come after the comparison and before the rehearsal
            self._call(Steps.verify)
            self._tracker.begin(Step.REPAIRING)
            self._call(Steps.repair)
            self._call(Steps.flush)
        with self._rehearsing(types):
            if not is_repair:
                self._call(Steps.verify)
        while True:
            self._await_switch()
            if self._engine:
                self._close_the_lag()
                self._call(Steps.flush)
                self._close_the_lag()
            if self._obstacle_to_switch() is None:
                return

    @contextmanager
    def _rehearsing(self, types: dict[bytes, str]) -> Iterator[None]:
        """Beside the block, since an engine's start is mostly waiting."""
        if (engine := self._engine) is None:
            yield
            return
        self._call(Steps.clone)
        plan = self._handle.reshard.plan
        if shortage := resources.rehearsal_shortage(plan, engine):
            raise Postponed(f"it had to wait again for {shortage.expected}")
        at_once = min(engine.spare_memory() / rehearsal_bytes(plan.target), _REHEARSALS_AT_ONCE)
        job, owner_of = self._job, self._job.target.owner_lookup()
        roots = defaultdict(list)
        for number, path in self._workspace.next_instances(job.target, job.move).items():
            roots[self._workspace.clone_of(path.parent)].append(number)

        def rehearse(root: Path) -> None:
            self._handle.check()
            held = {key: kind for key, kind in types.items() if owner_of(key) in roots[root]}
            engine.rehearse(root, len(roots[root]), held)

        pool = ThreadPoolExecutor(max(int(at_once), 1))
        try:
            rehearsals = pool.map(rehearse, roots)
            yield
            self._tracker.begin(Step.REHEARSING)
            list(rehearsals)
        finally:
            pool.shutdown(cancel_futures=True)
        shutil.rmtree(self._workspace.rehearsal)

    def _await_switch(self) -> None:
        while obstacle := self._obstacle_to_switch():
            self._tracker.wait_for(obstacle)
            self._tracker.lag(self._call(Steps.catch_up))
            self._call(Steps.release_spent_wals)
            self._handle.leaving.wait(_WAIT_SECONDS)
        self._tracker.wait_for(None)

    def _obstacle_to_switch(self) -> Finding | None:
        """The backup comes first, so that it does not use up the switch window."""
        reshard, backup = self._handle.reshard, None
        # A backup for each compacted instance would push the others out of the retention.
        if self._engine and not reshard.is_automatic:
            backup = self._engine.wait_for_backup(self._began)
        return backup or wait_to_switch(reshard, datetime.now(UTC))

    def _close_the_lag(self) -> None:
        """Replays until a round is short. Each round that gains nothing lowers the bar."""
        best, setbacks = float("inf"), 0
        while setbacks < _ROUNDS_WITHOUT_GAIN:
            started = time.monotonic()
            size = self._call(Steps.catch_up)
            seconds = time.monotonic() - started
            self._tracker.lag(size)
            setbacks += seconds > 0.9 * best
            best = min(best, seconds)
            bar = min(_WANTED_ROUND_SECONDS * 2**setbacks, _LONGEST_ROUND_SECONDS)
            if not size or seconds <= bar:
                return
        raise Refusal(
            ReshardReason.CATCH_UP_TOO_SLOW,
            expected=f"a backlog of writes that replays within {_LONGEST_ROUND_SECONDS:g} s",
            found=f"one that takes {seconds:.1f} s and is not shrinking",
            next_step=f"{UNCHANGED} Pick a quieter time, or give the sidecar more CPU. {RETRY}",
        )

    def _call(self, step: Callable[[Steps], Result]) -> Result:
        self._check()
        return self._worker.take(step, self._check)

    def _check(self) -> None:
        self._handle.check()
        self._pins.require_intact()
        if obstacle := wait_to_copy(self._handle.reshard, datetime.now(UTC)):
            raise Postponed(f"it had to wait again for {obstacle.expected}")
        if (limit := self._handle.reshard.request.rate_limit_bytes) != self._rate_limit:
            self._rate_limit = limit
            self._worker.limit_rate(limit)
            self._tracker.limit_rate(limit)

    def _measure_workload(self) -> None:
        self._tracker.workload = resources.workload(self._job.source_paths, self._job.move)

    def _observe(self, message: Reading | Copied) -> None:
        if isinstance(message, Reading):
            self._tracker.read(message.rows, message.size)
        else:
            sent = dict(zip(self._job.move.senders, message.shares, strict=True))
            shares = tuple(
                sent.get(number, 1.0) for number in range(len(self._job.source.instances))
            )
            self._handle.amend(moment="progress-recorded", copied_shares=shares)
            self._tracker.advance(self._copied_share())

    def _copied_share(self) -> float:
        shares, senders = self._handle.reshard.copied_shares, self._job.move.senders
        return sum(shares[one] for one in senders) / len(senders) if shares and senders else 0.0
