"""What Argo CD and kstatus make of each status that the operator computes."""

import pytest

from kiwi_model.protocol import Report
from kiwi_model.state import Phase
from tests.gitops.argo import argo_health
from tests.operator.test_status import APPROVAL, SILENCE, TO_FOUR, pod, resharding, status_of
from tests.support.operator import MISMATCH, report, store

DOWN = {"pod": pod(ready=False), "report": report(serving=False)}
REFUSED = {"report": report(phase=Phase.REFUSED, serving=False, refusal=MISMATCH)}


def resource(spec=None, *, generation=1, status=None, **found):
    made = store(**spec or {}) | {"status": status or status_of(spec, **found).to_json()}
    made["metadata"]["generation"] = generation
    return made


GOOD, WAITING, BAD = ("Healthy", "Current"), ("Progressing", "InProgress"), ("Degraded", "Failed")
RESTING = "Suspended", "Current"
STATES = {
    "new": (resource(status={"observedGeneration": -1}), WAITING),
    "no pod": (resource(pod=None, report=None), WAITING),
    "checking the volume": (resource(pod=pod(ready=False), report=Report(phase=None)), WAITING),
    "starting": (resource(**DOWN), WAITING),
    "ready": (resource(), GOOD),
    "edit not seen": (resource(generation=2), WAITING),
    "correction not seen": (resource(generation=2, **REFUSED), WAITING),
    "old pod serving": (resource(pod=pod(revision="old")), WAITING),
    "sidecar silent": (resource(report=None, waits=SILENCE), WAITING),
    "awaiting approval": (
        resource(TO_FOUR, report=resharding(Phase.PREPARING, waiting_for=APPROVAL)),
        GOOD,
    ),
    "copying": (resource(TO_FOUR, report=resharding(Phase.COPYING)), GOOD),
    "catching up": (resource(TO_FOUR, report=resharding(Phase.CATCHING_UP)), GOOD),
    "switching": (resource(TO_FOUR, report=resharding(Phase.SWITCHING, serving=False)), GOOD),
    "refused": (resource(**REFUSED), BAD),
    "stalled but serving": (resource(problems=[MISMATCH]), BAD),
    "bad image": (resource(**DOWN | {"pod": pod(ready=False, waiting="ErrImagePull")}), BAD),
    "stopping": (resource({"stopped": True}), WAITING),
    "stopped": (resource({"stopped": True}, **DOWN), RESTING),
    "paused": (resource({"paused": True}), RESTING),
    "paused and stopped": (resource({"paused": True, "stopped": True}, **DOWN), RESTING),
    "paused and down": (resource({"paused": True}, **DOWN), ("Suspended", "InProgress")),
    "paused and refused": (resource({"paused": True}, **REFUSED), BAD),
}


@pytest.mark.parametrize("state", STATES)
def test_argo_cd_reads_the_state(state):
    made, (expected, _) = STATES[state]
    assert argo_health(made)["status"] == expected


def test_argo_cd_shows_what_to_do():
    assert MISMATCH.next_step in argo_health(STATES["refused"][0])["message"]
    assert APPROVAL.next_step in argo_health(STATES["awaiting approval"][0])["message"]


@pytest.mark.gitops
@pytest.mark.timeout(900)
def test_kstatus_reads_every_state(offline_flux):
    found = offline_flux("status", *(made for made, _ in STATES.values()))
    expected = {state: verdict for state, (_, (_, verdict)) in STATES.items()}
    assert dict(zip(STATES, found, strict=True)) == expected
