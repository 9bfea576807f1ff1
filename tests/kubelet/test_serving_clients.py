"""What applications do with a store that has its default settings, through the Service."""

import time

import pytest

from tests.kubelet.marks import E2E
from tests.support.engines import real_kiwi

pytestmark = E2E


@pytest.fixture(scope="module")
def store(operator, new_store):
    store = new_store("clients")
    store.create()
    return store


def test_a_value_of_10_mb_comes_back_whole(store):
    sent, found = store.call("round_trip_value", 10**7)
    assert found == sent


@real_kiwi  # the stand-in takes longer to write it than a client waits
def test_a_hash_of_100_000_fields_comes_back_whole(store):
    sent, found = store.call("round_trip_hash", 100_000)
    assert found == sent


def test_a_client_that_reads_slowly_gets_every_byte_and_holds_nobody_up(store):
    sent, found = store.call("read_slowly", 10**7, 5)
    assert found == sent
    assert store.pod()["status"]["containerStatuses"][0]["restartCount"] == 0


def test_a_command_is_disabled_and_enabled_again_with_no_restart(store):
    before = store.incarnation()
    store.ask("SET", "kept", "value")
    store.edit(router={"disabledCommands": ["FlushAll"]})
    store.wait_until_settled()
    assert "error" in store.ask("FLUSHALL")
    assert store.ask("GET", "kept") == {"reply": "value"}
    store.edit(router=None)
    store.wait_until_settled()
    assert store.ask("FLUSHALL") == {"reply": "OK"}
    assert store.incarnation() == before


def test_a_pod_that_is_deleted_answers_every_request_that_it_has_begun(store, note):
    before = store.incarnation()
    with store.application() as call:
        call("start_counting", 20)
        began = time.monotonic()
        store.cluster.kubectl("delete", "pod", store.pod_name)
        counters = call("finish_counting")
    store.wait_for_another_pod(before)
    store.wait_until_reachable()
    note(f"A deleted pod's successor served after {time.monotonic() - began:.0f} s")
    for counter in counters:
        assert counter["end"] in ("ConnectionError", "TryAgainError")
        assert store.ask("GET", counter["key"]) == {"reply": str(counter["acknowledged"])}
    store.ask("FLUSHALL")


@pytest.mark.parametrize("container", ["router", "kiwi"])
def test_the_store_serves_again_after_a_restart_of_one_container_alone(store, container):
    before = store.incarnation()
    with store.under_load():
        store.restart_container(container)
        store.wait_until_settled()
    assert store.incarnation() | {container: before[container]} == before
