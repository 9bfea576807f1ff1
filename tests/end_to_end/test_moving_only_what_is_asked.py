"""No accident starts a reshard, and one that cannot succeed stops and says why."""

import psutil
import pytest

from kiwi_operator.resource.status import ConditionType
from kiwi_sandbox.processes import wait_for
from kiwi_sandbox.sandbox import data_directory, is_ready
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.native.kiwi.rows import meta_key
from tests.end_to_end.walk.checks import eventually


def engines(store):
    """The processes that have one of the store's instances open."""
    claim = str(store.claim_directory("orders-data"))
    return [
        process
        for process in psutil.Process().children(recursive=True)
        for file in (process.as_dict(["open_files"])["open_files"] or ())
        if file.path.startswith(f"{claim}/kiwistore/generations/") and file.path.endswith("/LOCK")
    ]


@pytest.mark.slow
def test_a_crashed_instance_is_started_again_and_never_taken_for_a_smaller_store(unapplied):
    store = unapplied
    store.apply(dbInstanceNum=3, routing="Redis", reshard={"dbInstanceNum": 3})
    store.await_settled(3)
    store.write_keys()
    before = store.on_disk()
    victim, _, _ = engines(store)

    victim.kill()
    store.patch_status({"manifest": {"dbInstanceNum": 2}, "instances": None})
    store.await_settled(3)
    assert eventually(store.has_its_keys)
    after = store.on_disk()
    assert (after.epoch, after.reshard, after.last_reshard) == (before.epoch, None, None)


@pytest.mark.slow
def test_a_row_of_a_newer_type_stops_a_reshard_once_and_status_names_the_cause(store):
    store.edit(stopped=True)
    wait_for("the engine to stop", lambda: not engines(store))
    instance = data_directory(store.claim_directory("orders-data")) / "0"
    with open_instance(instance, Mode.READ_WRITE) as database:
        database.write([(0, meta_key(b"stream"), b"\x09" + bytes(60))])
    store.edit(stopped=False)
    store.await_settled(3)

    store.edit(reshard={"dbInstanceNum": 2})
    status = store.await_stalled("ReshardStopped")
    assert "RowUnknown" in status.condition(ConditionType.STALLED).message
    assert (status.reshard, status.last_reshard.cause.reason) == (None, "RowUnknown")
    assert (is_ready(status), status.manifest.db_instance_num) == (True, 3)

    failed = store.on_disk().last_reshard
    store.edit(storage={"size": "2Gi"})
    store.wait_until("to grow", lambda status: status.claim_size == "2Gi")
    assert (store.on_disk().reshard, store.on_disk().last_reshard) == (None, failed)
    with store.client() as client:
        assert client.ask("GET", "key:7") == "value 7"
