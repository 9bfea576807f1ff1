"""What a request, a withdrawal and an abort do in each phase."""

from datetime import UTC, datetime, time, timedelta
from uuid import uuid4

import pytest

from kiwi_model.refusal import Finding, Refusal
from kiwi_model.reshard import intents, transitions
from kiwi_model.reshard.request import Approval, Origin, ReshardRequest, SwitchWindow
from kiwi_model.state import InstanceRecord, Layout, Phase, Plan, Result, StoreState
from kiwi_model.status import slot_records
from kiwi_model.topology import plans
from kiwi_model.topology.model import Routing, Topology
from kiwi_model.topology.placement import Placement

NOW = datetime(2027, 1, 1, tzinfo=UTC)
CAUSE = Finding(reason="Cause", expected="a", found="b", next_step="C.")
UNCOMMITTED = [Phase.PREPARING, Phase.COPYING, Phase.CATCHING_UP, Phase.SWITCHING]


def layout_of(count, epoch):
    instances = tuple(
        InstanceRecord(
            path=f"generations/{epoch}/{number}",
            rocksdb_id=str(uuid4()),
            instance_uuid=uuid4(),
            storage_incarnation=1,
            durable_sequence=0,
        )
        for number in range(count)
    )
    placement = Placement.generate(Topology(db_instance_num=count), slot_map_version=epoch)
    return Layout(placement=placement, instances=instances)


def store_of(count):
    return StoreState(store_id=uuid4(), epoch=1, layout=layout_of(count, 1))


def request_for(count, origin=Origin.SPEC, **terms):
    return ReshardRequest(target=Topology(db_instance_num=count), origin=origin, **terms)


def plan_for(state, request):
    target = plans.target_placement(state, request)
    return Plan(
        source=state.topology,
        target=request.target,
        digest=plans.plan_digest(state, target, repair=request.repair),
        moving_slots=len(list(plans.moving_slots(state.layout.placement, target))),
        behaviour_changes=plans.behaviour_changes(state.topology, request.target),
        moving_bytes=0,
        copied_bytes=0,
        disk_bytes_needed=0,
        memory_bytes_needed=0,
        estimated_seconds=0,
    )


def submit(state, request, now=NOW):
    return intents.submit(state, request, now, plan_for)


def in_phase(phase, request=None, state=None):
    return transitions.amend(submit(state or store_of(3), request or request_for(4)), phase=phase)


def committed(state=None, count=4):
    state = in_phase(Phase.SWITCHING, request_for(count), state)
    built = dict(enumerate(layout_of(count, state.epoch + 1).instances))
    return transitions.commit(state, built, hidden=(), superseded=())


def finished(state=None, count=4):
    return transitions.finish(transitions.amend(committed(state, count), phase=Phase.CLEANING), NOW)


@pytest.mark.parametrize("phase", UNCOMMITTED)
def test_removing_the_request_aborts_before_the_commit(phase):
    state = intents.withdraw(in_phase(phase), NOW)
    assert (state.phase, state.epoch, state.last_reshard.result) == ("Stable", 1, Result.ABORTED)
    assert submit(state, request_for(4)).phase is Phase.PREPARING


@pytest.mark.parametrize("phase", UNCOMMITTED)
def test_asking_for_the_present_topology_aborts(phase):
    assert submit(in_phase(phase), request_for(3)).reshard is None


@pytest.mark.parametrize("phase", UNCOMMITTED)
def test_another_target_starts_afresh(phase):
    reshard = submit(in_phase(phase), request_for(5), NOW + timedelta(seconds=1)).reshard
    assert (reshard.phase, reshard.target.manifest.db_instance_num) == (Phase.PREPARING, 5)


@pytest.mark.parametrize("phase", UNCOMMITTED)
def test_other_terms_keep_the_work(phase):
    reshard = submit(in_phase(phase), request_for(4, rate_limit_bytes=5)).reshard
    assert (reshard.phase, reshard.request.rate_limit_bytes) == (phase, 5)


def test_nothing_takes_back_a_commit():
    state = committed()
    assert intents.withdraw(state, NOW) == state
    for ask in (lambda: intents.abort(state, NOW), lambda: submit(state, request_for(3))):
        with pytest.raises(Refusal, match=r"ReshardCommitted|ReshardInProgress"):
            ask()


@pytest.mark.parametrize("result", [Result.ABORTED, Result.FAILED])
def test_a_stopped_reshard_starts_again_only_when_asked(result):
    stopped = transitions.end(in_phase(Phase.COPYING), result, NOW)
    assert submit(stopped, request_for(4)) == stopped
    assert submit(intents.withdraw(stopped, NOW), request_for(4)).reshard
    assert submit(stopped, request_for(4, Origin.COMMAND)).reshard
    assert submit(stopped, request_for(5)).reshard


def test_a_commands_reshard_does_not_make_the_spec_try_again():
    aborted = intents.abort(in_phase(Phase.COPYING), NOW)
    later = intents.abort(submit(aborted, request_for(5, Origin.COMMAND)), NOW)
    assert submit(later, request_for(4)) == later


def test_the_copy_begins_shortly_before_the_window():
    window = SwitchWindow(start=time(0, 5), end=time(1))
    reshard = submit(store_of(3), request_for(4, switch_window=window)).reshard
    waits_at = {
        minutes: tuple(
            bool(wait(reshard, NOW + timedelta(minutes=minutes)))
            for wait in (intents.wait_to_copy, intents.wait_to_switch)
        )
        for minutes in (-6, -4, 6, 61)
    }
    assert waits_at == {-6: (True, True), -4: (False, True), 6: (False, False), 61: (True, True)}


def test_the_spec_cannot_stop_a_command():
    state = in_phase(Phase.COPYING, request_for(4, Origin.COMMAND))
    assert intents.withdraw(state, NOW) == state
    assert submit(state, request_for(3)) == state
    with pytest.raises(Refusal, match="--abort"):
        submit(state, request_for(5))


def test_a_change_of_routing_always_waits_for_approval():
    target = Topology(db_instance_num=3, routing=Routing.REDIS)
    reshard = submit(store_of(3), ReshardRequest(target=target, origin=Origin.SPEC)).reshard
    assert reshard.plan.behaviour_changes and not plans.is_approved(reshard)


@pytest.mark.parametrize(
    ("source", "request_", "approved"),
    [
        (3, request_for(4), True),
        (3, request_for(1), True),
        (3, request_for(4, approval=Approval.MANUAL), False),
        (3, request_for(4, approval=Approval.MANUAL, approved_plan="0123"), False),
        (1, request_for(2), False),
        (1, request_for(2, Origin.COMMAND), True),
    ],
)
def test_who_must_approve(source, request_, approved):
    assert plans.is_approved(submit(store_of(source), request_).reshard) is approved


def test_typing_the_command_approves_the_specs_plan():
    waiting = submit(store_of(1), request_for(2))
    approved = submit(submit(waiting, request_for(2, Origin.COMMAND)), request_for(2))
    assert plans.is_approved(approved.reshard)


def test_a_digest_approves_its_plan_and_never_a_later_one():
    store = store_of(3)
    digest = plan_for(store, request_for(4)).digest
    request = request_for(4, approval=Approval.MANUAL, approved_plan=digest)
    assert plans.is_approved(submit(store, request).reshard)
    assert not plans.is_approved(submit(finished(finished(store, 4), 3), request).reshard)
    assert not plans.is_approved(submit(store_of(3), request).reshard)


def test_going_back_is_a_commit_with_a_higher_epoch():
    before = store_of(3)
    state = transitions.finish(transitions.undo(committed(before), CAUSE), NOW)
    assert (state.epoch, state.layout) == (3, before.layout)
    assert (state.last_reshard.result, state.last_reshard.cause) == (Result.FAILED, CAUSE)


def test_there_is_a_record_for_each_moving_slot():
    state = transitions.amend(in_phase(Phase.COPYING), copied_shares=(0.0, 0.5, 1.0))
    records = {record.slot: record for record in slot_records(state)}
    assert sorted(records) == [slot for slot in range(65536) if slot % 3 != slot % 4]
    assert state.reshard.plan.moving_slots == len(records)
    assert records[7].model_dump() == {
        "slot": 7,
        "source_instance": 1,
        "target_instance": 3,
        "migration_epoch": 2,
        "state": "Copying",
        "copy_progress": 0.5,
        "switch_commit_marker": False,
    }
    after = next(slot_records(committed()))
    assert (after.slot, after.source_instance, after.switch_commit_marker) == (3, 0, True)


@pytest.mark.parametrize(
    ("start", "end", "hour_utc", "is_open"),
    [(2, 4, 1, True), (2, 4, 3, False), (23, 1, 22, True), (23, 1, 23, True), (23, 1, 0, False)],
)
def test_a_window_is_in_its_own_zone_and_may_cross_midnight(start, end, hour_utc, is_open):
    window = SwitchWindow(start=time(start), end=time(end), time_zone="Europe/Paris")
    assert window.is_open(NOW.replace(hour=hour_utc)) is is_open
