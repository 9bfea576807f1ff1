"""A command does not act on a store that has switched since the command read it."""

from contextlib import nullcontext
from itertools import chain, repeat
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import Origin, ReshardRequest
from kiwi_model.topology.model import Topology
from kiwi_sidecar.cli import audit, reshard
from kiwi_sidecar.cli.client.commands import reshard_client
from kiwi_sidecar.maintenance import audit as auditing
from kiwi_sidecar.volume.store import read_state
from tests.support.serving import serving
from tests.support.volumes import adopted, kiwi_store

either_way = pytest.mark.parametrize("online", [False, pytest.param(True, marks=pytest.mark.slow)])


def move_to(count, **terms):
    return ReshardRequest(target=Topology(db_instance_num=count), origin=Origin.COMMAND, **terms)


@either_way
def test_a_repair_does_not_undo_a_reshard_that_ends_during_its_audit(online, tmp_path, monkeypatch):
    volume, count = adopted("misplaced-3-to-4", tmp_path).volume, auditing.audit

    def long_audit(*arguments):
        report = count(*arguments)
        kiwi_store("reshard", volume, "--to", 2)
        return report

    monkeypatch.setattr(auditing, "audit", long_audit)
    with serving(volume, 4) if online else nullcontext():
        result = CliRunner().invoke(audit.command, [str(volume), "--repair"])
    assert "EpochMoved" in str(result.exception)
    assert read_state(volume).topology.db_instance_num == 2


@pytest.mark.slow
@pytest.mark.parametrize("online", [False, True])
def test_a_late_command_leaves_the_next_reshard_alone(online, volume):
    seen = read_state(volume)
    with serving(volume, 3) if online else nullcontext():
        kiwi_store("reshard", volume, "--to", 2)
        with reshard_client(volume) as client:
            client.submit(move_to(4, rate_limit_bytes=1000), seen.epoch + 1)
            with pytest.raises(Refusal, match="EpochMoved"):
                client.abort(seen.epoch)
        with pytest.raises(Refusal, match="EpochMoved"):
            reshard.run_reshard(volume, seen, move_to(5))
        assert read_state(volume).reshard.request.target.db_instance_num == 4


@pytest.mark.slow
def test_a_command_whose_own_reshard_has_switched_reports_its_end(volume, monkeypatch):
    seen = read_state(volume)
    kiwi_store("reshard", volume, "--to", 2)
    states = chain([seen], repeat(read_state(volume)))
    monkeypatch.setattr(reshard, "read_state", Mock(side_effect=states))
    result = CliRunner().invoke(reshard.reshard_command, [str(volume), "--to", "2"])
    assert result.output.startswith("The store now has 2 instances")


def test_a_repair_does_not_displace_a_reshard_that_begins_during_its_audit(tmp_path, monkeypatch):
    volume, count = adopted("misplaced-3-to-4", tmp_path).volume, auditing.audit

    def long_audit(*arguments):
        with reshard_client(volume) as client:
            client.submit(move_to(2, rate_limit_bytes=1000), arguments[1].epoch)
        return count(*arguments)

    monkeypatch.setattr(auditing, "audit", long_audit)
    result = CliRunner().invoke(audit.command, [str(volume), "--repair"])
    assert "ReshardInProgress" in str(result.exception)
    assert read_state(volume).reshard.request.target.db_instance_num == 2
