"""Stores and machines at their edges."""

import resource

import pytest

from kiwi_model.topology.model import Topology
from kiwi_sidecar.maintenance.create import init
from tests.support.resharding import reshard
from tests.support.volumes import assert_holds, kiwi_store_json


def test_an_empty_store_reshards(tmp_path):
    init(tmp_path, Topology(db_instance_num=2))
    assert reshard(tmp_path, 3).result == "Finished"
    assert_holds(tmp_path, [])


@pytest.mark.slow
def test_running_out_of_files_is_reported_as_that(flushed_store):
    """One thread's failure must not close databases under the others."""

    def limit_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    volume = flushed_store.volume
    refusal = kiwi_store_json("reshard", volume, "--to", 256, status=3, preexec_fn=limit_files)
    assert "Too many open files" in refusal["found"]
    assert_holds(volume, flushed_store.expected)


@pytest.mark.slow
@pytest.mark.parametrize("routing", ["Kiwi", "Redis"])
def test_the_most_instances_and_back(routing, flushed_store):
    for count in (256, 255, 1):
        assert reshard(flushed_store.volume, count, routing=routing).result == "Finished"
        assert_holds(flushed_store.volume, flushed_store.expected)
