"""This release reads what 0.2.0 says, says what 0.2.0 reads, and leaves room for later ones."""

import json

import pytest
from pydantic import ValidationError

from kiwi_model.protocol import Declaration, Intent, Report, check_needs
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.state import Phase, StoreState
from kiwi_operator.reconcile import intent
from kiwi_operator.resource.spec import Spec
from kiwi_sidecar.volume.store import read_state
from tests.support.fixtures import unpack
from tests.support.releases import RECORDED, of_a_later_release

REPORTS, DECLARATIONS, INTENTS = (RECORDED[kind] for kind in ("reports", "declarations", "intents"))


def assert_keeps(model, message):
    """It may have more fields."""

    def known_part(ours, theirs):
        if isinstance(theirs, list):
            return [known_part(*pair) for pair in zip(ours, theirs, strict=True)]
        if isinstance(theirs, dict):
            return {name: known_part(ours[name], value) for name, value in theirs.items()}
        return ours

    assert known_part(model.model_dump(mode="json"), message) == message


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_of_0_2_0_is_read_whole_also_with_more_fields(name):
    report = Report.read(json.dumps(REPORTS[name]))
    assert_keeps(report, REPORTS[name])
    assert report.capabilities == ("Backups",)
    assert Report.read(json.dumps(of_a_later_release(REPORTS[name]))) == report


@pytest.mark.parametrize("name", RECORDED["refusals"])
def test_a_refusal_of_0_2_0_is_read_whole_also_with_more_fields(name):
    body = RECORDED["refusals"][name]["body"]
    assert Finding.model_validate(of_a_later_release(body)).model_dump() == body


@pytest.mark.parametrize("name", DECLARATIONS)
def test_this_sidecar_accepts_what_the_operator_of_0_2_0_sends(name):
    declaration = Declaration.model_validate(DECLARATIONS[name])
    check_needs(declaration)
    assert_keeps(declaration, DECLARATIONS[name])
    if name in INTENTS:
        assert_keeps(Intent.model_validate(INTENTS[name]), INTENTS[name])


@pytest.mark.parametrize("name", DECLARATIONS)
def test_this_operator_tells_a_sidecar_of_0_2_0_what_its_own_operator_did(name):
    """That sidecar passes over unknown fields of a declaration, and refuses them any deeper."""
    spec, theirs = Spec.model_validate(RECORDED["specs"][name]), DECLARATIONS[name]
    declaration = intent.declaration_of(spec, theirs["store_id"])
    ours = declaration.model_dump(mode="json", exclude={"needs", "latency_cpu"})
    assert {field: value for field, value in ours.items() if value or field in theirs} == theirs
    assert declaration.unmet_by(["Backups"]) == []
    if name in INTENTS:
        wanted = Intent(epoch=1, request=intent.request_of(spec))
        assert wanted.model_dump(mode="json") == INTENTS[name]


def test_a_declaration_that_needs_more_than_this_release_is_refused():
    later = DECLARATIONS["plain"] | {"role": "standby", "needs": ["Backups", "Teleporting"]}
    with pytest.raises(Refusal, match=r"SidecarTooOld: .* one without Teleporting\."):
        check_needs(Declaration.model_validate(later))


def test_unknown_values_in_a_report_keep_their_text_and_start_nothing():
    values = {"phase": "Paused", "routing": "Ring", "origin": "Balancer", "approval": "Vote"}
    report = Report.read(json.dumps(of_a_later_release(REPORTS["catching_up"], **values)))
    assert (f"{report.phase}", f"{report.topology}") == ("Paused", "3 instances with Ring routing")
    assert report.phase not in tuple(Phase)
    assert not intent.is_accepted(report)
    assert intent.next_intent(None, report) is None  # it is not the spec's to withdraw


@pytest.mark.parametrize(
    "change",
    [
        lambda state: state["layout"]["placement"]["manifest"].update(added_later=1),
        lambda state: state["reshard"]["request"]["target"].update(added_later=1),
        lambda state: state["reshard"].update(phase="Paused"),
        lambda state: state["layout"]["placement"].update(routing="Ring"),
    ],
)
def test_the_state_on_a_volume_tolerates_nothing_unknown(tmp_path, change):
    state = read_state(unpack("format-1", tmp_path) / "resharding").model_dump(mode="json")
    StoreState.model_validate_json(json.dumps(state))
    change(state)
    with pytest.raises(ValidationError):
        StoreState.model_validate_json(json.dumps(state))
