"""What the sidecar is told, for each state that it can report."""

from datetime import time

import pytest

from kiwi_model.protocol import Report
from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import Approval, Origin, SlotRange, SwitchWindow
from kiwi_model.state import Phase, Result
from kiwi_operator.reconcile.intent import next_intent, request_of
from kiwi_operator.resource.spec import Spec
from tests.support.operator import MISMATCH, ended, report, request, running, store

THREE, FOUR, FIVE = request(3), request(4), request(5)
APPROVED = request(4, approved_plan="d1gest")
COPYING = report(phase=Phase.COPYING, reshard=running(FOUR))
COMMITTED = report(4, phase=Phase.CLEANING, reshard=running(FOUR, committed=True))
BY_COMMAND = report(phase=Phase.COPYING, reshard=running(request(5, Origin.COMMAND)))
FAILED = report(stopped_reshard=ended(FOUR, Result.FAILED))
FINISHED = report(4, last_reshard=ended(FOUR, Result.FINISHED))
REFUSED = report(phase=Phase.REFUSED, refusal=MISMATCH)
PIN = SlotRange(first=5, last=9, instance=1)
MOVE = request(3, slots=[PIN])
FREE = request(3, slots=[SlotRange(first=0, last=5, instance=None)])
NOTHING = "nothing"

CASES = {
    "no request": (None, report(), NOTHING),
    "a new request": (FOUR, report(), FOUR),
    "already there": (THREE, report(), NOTHING),
    "already running": (FOUR, COPYING, NOTHING),
    "an approval": (APPROVED, COPYING, APPROVED),
    "another target": (FIVE, COPYING, FIVE),
    "removed before the commit": (None, COPYING, None),
    "pointed back before the commit": (THREE, COPYING, None),
    "removed after the commit": (None, COMMITTED, NOTHING),
    "pointed back after the commit": (THREE, COMMITTED, NOTHING),
    "finished": (FOUR, FINISHED, NOTHING),
    "removed after the end": (None, FINISHED, NOTHING),
    "pointed back after the end": (THREE, FINISHED, THREE),
    "a command is running": (FOUR, BY_COMMAND, NOTHING),
    "a command is not ours to abort": (None, BY_COMMAND, NOTHING),
    "a failure is not repeated": (FOUR, FAILED, NOTHING),
    "a failure is withdrawn": (None, FAILED, None),
    "a failure is asked for on other terms": (APPROVED, FAILED, APPROVED),
    "slots to move": (MOVE, report(), MOVE),
    "slots that have moved": (MOVE, report(pinned=[PIN]), NOTHING),
    "slots to free": (FREE, report(pinned=[PIN]), FREE),
    "slots that are free": (FREE, report(), NOTHING),
    "a refused volume": (FOUR, REFUSED, NOTHING),
    "a volume not yet judged": (FOUR, Report(phase=None), NOTHING),
}


@pytest.mark.parametrize("case", CASES)
def test_what_is_submitted(case):
    wanted, state, expected = CASES[case]
    intent = next_intent(wanted, state)
    assert (intent.request if intent else NOTHING) == expected


def spec_with_window(zone):
    window = {"start": "23:30", "end": "01:00", "timeZone": zone}
    terms = {"approval": "Manual", "approvedPlan": "abc", "rateLimit": "1.5M"}
    reshard = {"dbInstanceNum": 4, "switchWindow": window} | terms
    return Spec.model_validate(store(reshard=reshard)["spec"])


def test_every_term_of_a_reshard_is_passed_on():
    assert request_of(spec_with_window("Asia/Tokyo")) == request(
        4,
        approval=Approval.MANUAL,
        approved_plan="abc",
        rate_limit_bytes=1_500_000,
        switch_window=SwitchWindow(start=time(23, 30), end=time(1), time_zone="Asia/Tokyo"),
    )


def test_an_unknown_time_zone_is_refused_by_name():
    with pytest.raises(Refusal, match=r"'Mars/Olympus'.*switchWindow\.timeZone"):
        request_of(spec_with_window("Mars/Olympus"))
