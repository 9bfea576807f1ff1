"""Chooses the supervisor's next step from what it has observed. It is pure, and changes nothing.

The first rule that applies wins, so the order of the rules is their priority.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple


class Step(Enum):
    STOP_FOR_SWITCH = auto()
    START_FOR_SWITCH = auto()
    END_SWITCH = auto()
    STOP = auto()
    SYNC_WALS = auto()
    REFUSE = auto()
    REFUSE_AS_LOST = auto()
    AWAIT_DECLARATION = auto()
    FILL_VOLUME = auto()
    CHECK_IDLE = auto()
    START = auto()
    CHECK_SERVING = auto()
    RESTART = auto()
    COMPACT = auto()
    WAIT = auto()


class Decision(NamedTuple):
    step: Step
    why: str


@dataclass(frozen=True, kw_only=True)
class Observation:
    # A reshard's switch.
    requested: Step | None
    is_switching: bool
    # The declaration.
    has_fault: bool  # it, the state or the password could not be read, or is invalid
    is_declared_stopped: bool
    has_store_id: bool  # the store is known to have had data
    was_sent: bool  # by the operator, so it is no stale copy
    # The volume.
    is_check_due: bool
    was_refused: bool  # by the last check
    was_found_empty: bool  # by the last pass
    # The processes.
    is_halted: bool  # no engine runs, and the router is not in use
    any_engine_runs: bool
    all_engines_run: bool  # starting counts as running
    is_starting: bool
    has_unsynced_stop: bool
    can_start: bool  # a launcher listens, and some missing engine is not backing off
    has_outdated_engines: bool
    may_compact: bool  # all engines answer, and some instance has rows that moved away


def decide(seen: Observation) -> Decision:
    # Before the declaration, so that a bad edit cannot strand a switch.
    if seen.requested:
        return Decision(seen.requested, "a reshard has asked for it")
    if seen.is_switching:
        return Decision(Step.WAIT, "a reshard has stopped engines for its switch")
    if seen.is_declared_stopped and not seen.is_halted:
        return Decision(Step.STOP, "the store is declared stopped")
    if seen.has_unsynced_stop and not seen.all_engines_run:
        return Decision(Step.SYNC_WALS, "an engine has ended, and its last writes may be unsynced")
    if seen.has_fault:
        return Decision(Step.REFUSE, "what the store should be cannot be read")
    if seen.was_found_empty:
        return _for_empty_volume(seen)
    return _for_running_engines(seen) if seen.all_engines_run else _for_missing_engines(seen)


def _for_empty_volume(seen: Observation) -> Decision:
    if seen.has_store_id or seen.any_engine_runs:
        return Decision(Step.REFUSE_AS_LOST, "the volume is empty, but the store has had data")
    if not seen.was_sent:
        return Decision(Step.AWAIT_DECLARATION, "a stale declaration must not make a new store")
    return Decision(Step.FILL_VOLUME, "the volume is empty, and the store is new")


def _for_missing_engines(seen: Observation) -> Decision:
    may_start = seen.can_start and seen.has_store_id and not seen.is_declared_stopped
    if may_start and (seen.is_check_due or not seen.was_refused):
        return Decision(Step.START, "an engine is missing")
    if seen.is_check_due:
        return Decision(Step.CHECK_IDLE, "no engine may start now, and a check is due")
    return Decision(Step.WAIT, "no engine may start now")


def _for_running_engines(seen: Observation) -> Decision:
    if seen.is_starting:
        return Decision(Step.WAIT, "an engine's recovery is rewriting what the gate would read")
    if seen.is_check_due:
        return Decision(Step.CHECK_SERVING, "the engines run, and a check is due")
    if seen.has_outdated_engines and not seen.was_refused:
        return Decision(Step.RESTART, "an engine does not run as declared")
    if seen.may_compact and not seen.was_refused:
        return Decision(Step.COMPACT, "slots have moved, and their old rows take space")
    return Decision(Step.WAIT, "the engines run as declared")
