"""`abort` and `--fold`, with the sidecar held at a chosen moment of a reshard."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from kiwi_sandbox.processes import wait_for
from kiwi_sandbox.sandbox import Store
from kiwi_sidecar.failpoints import ENVIRONMENT_VARIABLE
from tests.plugin.stores import ask, await_settled, generation_of, spec_of
from tests.support.fixtures import unpack

pytestmark = pytest.mark.slow


class Moments:
    def __init__(self, directory):
        self.directory = directory
        self.export = f'export {ENVIRONMENT_VARIABLE}="{directory}"'

    def arm(self, name):
        (self.directory / name).touch()

    def reached(self, name):
        """Removing the file that it returns lets the sidecar go on."""
        held = self.directory / f"{name}.reached"
        wait_for(f"the sidecar to reach {name}", held.exists)
        return held

    def reshard_until(self, name, store, count):
        self.arm(name)
        store.edit(reshard={"dbInstanceNum": count})
        return self.reached(name)


@pytest.fixture
def moments(tmp_path, before_each_command):
    moments = Moments(tmp_path)
    before_each_command(moments.export)
    return moments


def test_abort_wins_while_the_engine_is_stopped_for_the_switch_and_loses_after_the_commit(
    kiwi, moments, new_store
):
    store = new_store()
    ask(store, "SET", "kept", "yes")
    held = moments.reshard_until("engine-stopped", store, 4)
    assert kiwi.json("abort", "orders") == {"aborted": True, "changed": True}
    held.unlink()
    assert await_settled(store).manifest.db_instance_num == 3
    assert ask(store, "GET", "kept") == "yes"

    held = moments.reshard_until("entered-Cleaning", store, 2)
    generation = generation_of(store)
    assert kiwi.json("abort", "orders", status=3)["reason"] == "ReshardCommitted"
    assert kiwi.json("reshard", "orders", "--fold", status=3)["reason"] == "ReshardInProgress"
    assert generation_of(store) == generation
    held.unlink()
    assert await_settled(store).manifest.db_instance_num == 2
    assert ask(store, "GET", "kept") == "yes"


@pytest.mark.parametrize("overtaken_by", ["engine-started", "finished"])
def test_an_abort_that_the_commit_overtakes_leaves_the_spec_alone(
    kiwi, moments, new_store, before_each_command, overtaken_by
):
    store = new_store()
    held = moments.reshard_until("engine-stopped", store, 4)
    moments.arm(overtaken_by)
    before_each_command(
        f'case "$*" in *--abort*) PATH=/usr/bin:/bin; rm "{held}"\n'
        f'until [ -e "{moments.directory}/{overtaken_by}.reached" ]; do sleep 0.1; done;; esac'
    )
    assert kiwi.json("abort", "orders", status=3)["reason"] == "ReshardCommitted"
    assert spec_of(store)["reshard"]["dbInstanceNum"] == 4
    moments.reached(overtaken_by).unlink()
    assert await_settled(store).manifest.db_instance_num == 4


def test_with_the_operator_away_a_fold_changes_nothing_and_a_queued_request_is_withdrawn(
    kiwi, moments, new_store, operator_away
):
    store = new_store()
    held = moments.reshard_until("engine-stopped", store, 4)
    with operator_away():
        held.unlink()
        assert kiwi.json("reshard", "orders", "--fold", "-w", status=3)["reason"] == "StatusStale"
        assert spec_of(store)["dbInstanceNum"] == 3
    kiwi("reshard", "orders", "--fold")
    assert spec_of(store)["dbInstanceNum"] == 4

    held = moments.reshard_until("entered-Cleaning", store, 3)
    store.edit(reshard={"dbInstanceNum": 2})
    store.wait_until("to take the edit", lambda status: True)
    with operator_away():
        assert kiwi.json("abort", "orders") == {"aborted": False, "changed": True}
        held.unlink()
    assert await_settled(store).manifest.db_instance_num == 3


def test_the_abort_of_a_repair_does_not_set_off_the_request_behind_it(
    running, kiwi, kubectl, moments, new_store
):
    unpack("misplaced-3-to-4", Store(running, "orders", kubectl).create_claim("old"))
    adopt = {"adopt": {"path": "misplaced-3-to-4/data"}}
    store = new_store(dbInstanceNum=4, storage={"existingClaim": "old"}, bootstrap=adopt)
    moments.arm("snapshot-taken")
    with ThreadPoolExecutor() as pool:
        repair = pool.submit(kiwi.json, "audit", "orders", "--repair", status=3)
        held = moments.reached("snapshot-taken")
        store.edit(reshard={"dbInstanceNum": 5})
        store.wait_until("to take the edit", lambda status: True)
        assert "Withdrew the request that waited" in kiwi("abort", "orders").stdout
        held.unlink()
        assert repair.result()["reason"] == "ReshardAborted"
    assert "reshard" not in spec_of(store)
    assert await_settled(store).manifest.db_instance_num == 4
