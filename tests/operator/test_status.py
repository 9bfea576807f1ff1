"""Conditions and Events, computed from what a pass found."""

import re
from datetime import timedelta
from enum import EnumType
from uuid import uuid4

import pytest

from kiwi_model.protocol import (
    BackupFailure,
    BackupReport,
    BackupSuccess,
    Declaration,
    Report,
    Transfer,
)
from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Finding
from kiwi_model.reshard.request import Origin
from kiwi_model.state import Phase, Result
from kiwi_operator import reasons
from kiwi_operator.children.names import Names
from kiwi_operator.manifests import field_reference
from kiwi_operator.reconcile import events, restarts
from kiwi_operator.reconcile.facts import Facts, Note
from kiwi_operator.reconcile.status import describe
from kiwi_operator.resource.spec import Spec
from kiwi_operator.resource.status import ConditionType, Status
from tests.support.operator import (
    CHECKOUT,
    MISMATCH,
    NOON,
    ended,
    report,
    request,
    running,
    store,
    topology,
)

STORE_ID = uuid4()
APPROVAL = Finding(reason="AwaitingApproval", expected="a", found="b", next_step="Approve.")
DISK_FULL = Finding(reason="DiskFull", expected="room", found="none", next_step="Grow it.")
TO_FOUR = {"reshard": {"dbInstanceNum": 4}}
TEMPLATE = {"template": {"spec": {"initContainers": [{"name": "sidecar", "image": "ours:1"}]}}}
SILENCE = [Note("SidecarUnreachable", "It does not answer.")]


def pod(*, ready=True, revision="new", waiting=None, **metadata):
    kiwi = {"name": "kiwi", "image": "kiwi:1", "state": {"waiting": {"reason": waiting}}}
    return {
        "metadata": {"name": "orders-0", "labels": {"controller-revision-hash": revision}}
        | metadata,
        "status": {
            "podIP": "192.0.2.1",
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "containerStatuses": [kiwi],
        },
    }


def pod_whose_kiwi_is_ready(reason):
    found = pod(ready=False)
    found["status"]["conditions"][0]["reason"] = reason
    found["status"]["containerStatuses"][0]["ready"] = True
    return found


def pod_whose_kiwi_ended(reason, status, minutes_ago):
    found, at = pod(), NOON - timedelta(minutes=minutes_ago)
    end = {"reason": reason, "exitCode": status, "finishedAt": f"{at:%Y-%m-%dT%H:%M:%SZ}"}
    found["status"]["containerStatuses"][0]["lastState"] = {"terminated": end}
    return found


def finding(reason):
    return DISK_FULL.model_copy(update={"reason": reason})


def status_of(spec=None, previous=None, now=NOON, generation=1, **found):
    rollout = {"observedGeneration": 1, "updateRevision": "new"}
    usual = {
        "store_id": STORE_ID,
        "stateful_set": {"metadata": {"generation": 1}, "spec": TEMPLATE, "status": rollout},
        "pod": pod(),
        "report": report(),
    }
    parsed = Spec.model_validate(store(**spec or {})["spec"])
    facts = Facts(**usual | found)
    return describe(Names("shop", "orders"), generation, parsed, facts, previous or Status(), now)


def holding(status):
    return {one.type.value: one.reason for one in status.conditions if one.holds}


def resharding(phase, *, serving=True, **progress):
    return report(phase=phase, serving=serving, reshard=running(request(4), **progress))


READY = {"Ready": "Serving"}
REFUSED = report(phase=Phase.REFUSED, serving=False, refusal=MISMATCH)
CASES = {
    "settled": ({}, READY),
    "no pod": ({"pod": None, "report": None}, {"Reconciling": "WaitingForPod"}),
    "pod being deleted": (
        {"pod": pod(deletionTimestamp="now"), "report": None},
        {"Reconciling": "WaitingForPod"},
    ),
    "old pod still serving": ({"pod": pod(revision="old")}, READY | {"Reconciling": "UpdatingPod"}),
    "volume not judged": (
        {"pod": pod(ready=False), "report": Report(phase=None)},
        {"Reconciling": "CheckingVolume"},
    ),
    "not yet in the Service": ({"pod": pod(ready=False)}, {"Reconciling": "EngineStarting"}),
    "engine down before the probe notices": (
        {"report": report(serving=False)},
        {"Reconciling": "EngineStarting"},
    ),
    "bad image": (
        {"pod": pod(ready=False, waiting="ImagePullBackOff"), "report": report(serving=False)},
        {"Stalled": "ContainerFailing"},
    ),
    "refused": (
        {"report": REFUSED},
        {"Stalled": "TopologyMismatch"},
    ),
    "a bad image that has been corrected": (
        {"pod": pod(ready=False, revision="old", waiting="ImagePullBackOff"), "report": None},
        {"Reconciling": "UpdatingPod"},
    ),
    "refused by a pod that is to be replaced": (
        {"pod": pod(ready=False, revision="old"), "report": REFUSED},
        {"Reconciling": "UpdatingPod"},
    ),
    "refused under an earlier spec": (
        {"pod": pod(ready=False), "report": REFUSED, "waits": [Note("SubmittingSpec", "")]},
        {"Reconciling": "SubmittingSpec"},
    ),
    "killed for its memory": (
        {"pod": pod_whose_kiwi_ended("OOMKilled", 137, 9)},
        READY | {"Degraded": "OutOfMemory"},
    ),
    "killed long ago": ({"pod": pod_whose_kiwi_ended("OOMKilled", 137, 11)}, READY),
    "a container that crashed, with no word from the sidecar": (
        {"pod": pod_whose_kiwi_ended("Error", 1, 0), "report": None, "waits": SILENCE},
        READY | {"Degraded": "ContainerCrashed", "Reconciling": "SidecarUnreachable"},
    ),
    "sidecar down": (
        {"report": None, "waits": SILENCE},
        READY | {"Reconciling": "SidecarUnreachable"},
    ),
    "sidecar's container down": (
        {"pod": pod_whose_kiwi_is_ready("ContainersNotReady"), "report": None, "waits": SILENCE},
        READY | {"Reconciling": "SidecarUnreachable"},
    ),
    "node lost": (
        {"pod": pod_whose_kiwi_is_ready(None), "report": None, "waits": SILENCE},
        {"Reconciling": "SidecarUnreachable"},
    ),
    "restoring": (
        {"pod": pod(ready=False), "report": Report(phase=None, restore=Transfer(started_at=NOON))},
        {"Reconciling": "Restoring"},
    ),
    "a schedule that cannot be followed": (
        {"report": report(warnings=(finding(ServiceReason.SCHEDULE_INVALID),))},
        READY | {"Stalled": "ScheduleInvalid"},
    ),
    "writes fail on a full disk": (
        {"report": report(warnings=(DISK_FULL, finding("WritesFailing")))},
        READY | {"Degraded": "WritesFailing"},
    ),
    "a warning that is no fault": ({"report": report(warnings=(finding("KeysMisplaced"),))}, READY),
    "the backup before the switch failed": (
        {
            "spec": TO_FOUR,
            "report": resharding(
                Phase.CATCHING_UP, waiting_for=finding(ServiceReason.BACKUP_FAILED)
            ),
        },
        READY | {"Stalled": "BackupFailed", "Resharding": "BackupFailed"},
    ),
    "stopping": ({"spec": {"stopped": True}}, READY | {"Reconciling": "EngineStopping"}),
    "stopped": (
        {"spec": {"stopped": True}, "pod": pod(ready=False), "report": report(serving=False)},
        {},
    ),
    "awaiting approval": (
        {"spec": TO_FOUR, "report": resharding(Phase.PREPARING, waiting_for=APPROVAL)},
        READY | {"Resharding": "AwaitingApproval"},
    ),
    "switching": (
        {"spec": TO_FOUR, "report": resharding(Phase.SWITCHING, serving=False)},
        READY | {"Resharding": "Switching"},
    ),
    "finished and not folded": ({"spec": TO_FOUR, "report": report(4)}, READY),
    "reverted late": ({"report": report(4)}, READY | {"Stalled": "SpecOutOfDate"}),
    "failed": (
        {"spec": TO_FOUR, "report": report(stopped_reshard=ended(request(4), Result.FAILED))},
        READY | {"Stalled": "ReshardStopped"},
    ),
    "a command's failure": (
        {"report": report(last_reshard=ended(request(4, Origin.COMMAND), Result.FAILED))},
        READY,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_conditions_that_hold(case):
    found, expected = CASES[case]
    assert holding(status_of(**found)) == expected


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("settled", "Settled"),
        ("stopped", "Stopped"),
        ("switching", "Resharding"),
        ("awaiting approval", "AwaitingApproval"),
        ("reverted late", "SpecOutOfDate"),
    ],
)
def test_the_reason_that_kubectl_get_shows(case, reason):
    assert status_of(**CASES[case][0]).condition(ConditionType.RECONCILING).reason == reason


COPYING, SWITCHING = resharding(Phase.COPYING), resharding(Phase.SWITCHING, serving=False)
POD_EDITS = {
    "no reshard": (pod(), report(4), "now"),
    "planning": (pod(), resharding(Phase.PREPARING), "later"),
    "a plan that waits": (pod(), resharding(Phase.PREPARING, waiting_for=APPROVAL), "now"),
    "copying": (pod(), COPYING, "later"),
    "a copy that waits": (pod(), resharding(Phase.CATCHING_UP, waiting_for=APPROVAL), "later"),
    "a switch that fails the probe": (pod(ready=False), SWITCHING, "later"),
    "a switch with a bad image": (pod(ready=False, waiting="ErrImagePull"), SWITCHING, "now"),
    "an engine that is down": (pod(), resharding(Phase.COPYING, serving=False), "now"),
    "a silent sidecar": (pod(), None, "later"),
    "a silent sidecar in an unready pod": (pod(ready=False), None, "now"),
}


@pytest.mark.parametrize("case", POD_EDITS)
def test_when_an_edit_may_replace_the_pod(case):
    found_pod, found_report, when = POD_EDITS[case]
    spec = Spec.model_validate(store(**TO_FOUR)["spec"])
    stays = restarts.pod_must_stay(spec, Facts(pod=found_pod, report=found_report))
    assert ("later" if stays else "now") == when


def test_an_added_container_that_is_not_ready_is_named_and_kiwi_is_not_blamed():
    found = pod_whose_kiwi_is_ready("ContainersNotReady")
    found["status"]["containerStatuses"].append({"name": "exporter", "ready": False})
    wait = status_of(pod=found).condition(ConditionType.RECONCILING)
    assert (wait.reason, "container exporter" in wait.message) == ("WaitingForPod", True)


def test_a_failed_reshard_shows_its_cause_and_how_to_try_again():
    outcome = ended(request(4), Result.FAILED, cause=DISK_FULL)
    failed = report(last_reshard=outcome, stopped_reshard=outcome)
    status = status_of(TO_FOUR, report=failed)
    warnings = list(events.between(status_of(), status))
    assert [(event.type, event.note.reason) for event in warnings] == [
        ("Warning", "ReshardFailed"),
        ("Warning", "ReshardStopped"),
    ]
    assert all("Grow it" in event.note.message for event in warnings)
    assert "remove spec.reshard and add it back" in warnings[1].note.message


def test_the_manifest_has_the_seven_fields_and_the_routing():
    manifest = status_of().to_json()["manifest"]
    assert manifest.pop("slotToInstanceChecksum").startswith("sha256:")
    assert manifest == {
        "dbInstanceNum": 3,
        "routing": "Kiwi",
        "slotCount": 65536,
        "slotHashAlgorithm": "crc16-arc",
        "slotHashVersion": 1,
        "hashtagRuleVersion": 0,
        "slotMapVersion": 1,
    }


def test_only_a_change_moves_a_conditions_time_or_causes_an_event():
    warned = report(warnings=(DISK_FULL,))
    first, later = status_of(report=warned), NOON + timedelta(hours=1)
    assert [event.note.reason for event in events.between(Status(), first)] == [
        "Serving",
        "DiskFull",
    ]
    assert status_of(previous=Status(**first.to_json()), now=later, report=warned) == first

    silent = status_of(previous=first, now=later, report=None, waits=SILENCE)
    moved = [one.type for one in silent.conditions if one.last_transition_time == later]
    assert moved == ["Reconciling"]
    assert not list(events.between(silent, status_of(previous=silent, report=warned)))


@pytest.mark.slow
def test_a_silent_sidecar_leaves_a_reshard_unknown_and_ends_a_refusal():
    copying = status_of(TO_FOUR, report=resharding(Phase.COPYING, share=0.999))
    silent = status_of(TO_FOUR, previous=copying, report=None, waits=SILENCE)
    assert (silent.reshard.progress, silent.conditions[-1].status) == ("99%", "Unknown")
    refused = status_of(**CASES["refused"][0])
    replaced = status_of(previous=refused, pod=None, report=None)
    assert (replaced.phase, replaced.manifest) == (None, refused.manifest)


def test_a_store_that_has_stopped_has_no_condition_that_gitops_would_wait_on():
    assert status_of(**CASES["stopped"][0]).condition(ConditionType.READY) is None


def test_a_backup_is_told_once_and_stays_in_status_while_the_sidecar_is_silent():
    times = {"started_at": NOON, "ended_at": NOON}
    backup = BackupReport(
        url="s3://bucket",
        declared_at=NOON,
        last_failure=BackupFailure(cause=DISK_FULL, **times),
        running=Transfer(started_at=NOON, share=0.29),
    )
    failed = status_of(report=report(backup=backup))
    (warning,) = events.between(status_of(), failed)
    assert (warning.type, warning.note.reason) == ("Warning", "BackupFailed")
    assert "Grow it" in warning.note.message
    assert holding(failed) == READY | {"Degraded": "BackupFailed"}
    assert failed.backup.running.percent == 29

    success = BackupSuccess(backup_id="b-1", size_bytes=9, sent_bytes=1, **times)
    done = status_of(report=report(backup=backup.model_copy(update={"last_success": success})))
    assert [event.note for event in events.between(failed, done)] == [
        ("BackupFinished", "Backup b-1 is at s3://bucket.")
    ]
    assert holding(done) == READY
    silent = status_of(previous=done, report=None, waits=SILENCE)
    assert silent.backup == done.backup
    assert not list(events.between(done, silent))


def test_a_backups_failure_stalls_an_edited_spec_only_once_it_has_failed_again():
    def failed(minute):
        times = dict.fromkeys(("started_at", "ended_at"), NOON + timedelta(minutes=minute))
        failure = BackupFailure(cause=DISK_FULL, **times)
        backup = BackupReport(url="s3://bucket", declared_at=NOON, last_failure=failure)
        waiting = resharding(Phase.CATCHING_UP, waiting_for=finding("BackupFailed"))
        return waiting.model_copy(update={"backup": backup})

    status, stalls = None, []
    for generation, minute in ((1, 0), (1, 0), (2, 0), (2, 0), (2, 1)):
        status = status_of(TO_FOUR, status, generation=generation, report=failed(minute))
        stalls.append("Stalled" in holding(status))
    assert stalls == [True, True, False, False, True]


def test_a_pod_that_is_replaced_repeats_no_event():
    success = BackupSuccess(
        backup_id="b-1", size_bytes=9, sent_bytes=1, started_at=NOON, ended_at=NOON
    )
    spec = TO_FOUR | {"backup": {"url": "local:///backups"}}
    known = {
        "backup": BackupReport(url="local:///backups", declared_at=NOON, last_success=success),
        "last_reshard": ended(request(4), Result.ABORTED),
        "warnings": (DISK_FULL,),
    }
    usual = COPYING.model_copy(update=known)
    waiting = Declaration(topology=topology(3), stopped=True)
    status, told = status_of(spec, report=usual), []
    for found in (
        {"pod": None, "report": None},
        {"report": Report(phase=None)},
        {"report": Report(phase=Phase.COPYING, declaration=waiting, reshard=COPYING.reshard)},
        {"report": usual.model_copy(update={"serving": False, "warnings": (), "backup": None})},
        {"report": usual},
    ):
        before, status = status, status_of(spec, status, **found)
        told += [event.note.reason for event in events.between(before, status)]
        assert holding(status)["Degraded"] == "DiskFull"
    assert set(told) == {"Serving"}
    assert "Degraded" not in holding(status_of(spec, status, report=COPYING))


def test_every_reason_has_a_row_in_the_runbook():
    rows = re.findall(r"(?m)^\|.*", (CHECKOUT / "docs" / "refusals.md").read_text())
    kinds = [kind for kind in vars(reasons).values() if isinstance(kind, EnumType)]
    names = {name for kind in kinds for name in kind}
    assert "ClaimLost" in names
    assert names - set(re.findall(r"`(\w+)`", "\n".join(rows))) == set()


def test_the_field_reference_is_current():
    page = (CHECKOUT / "docs" / "fields.md").read_text()
    assert page == field_reference(), "run `kiwi-operator generate .`"
    assert "| `reshard.slots[].first` | 0 to 16383 | required |" in page
