"""Reshards a volume that no engine serves, in this process."""

import time

from kiwi_sidecar.reshard.resharder import Resharder
from kiwi_sidecar.topology.model import Topology
from kiwi_sidecar.topology.request import Origin, ReshardRequest
from kiwi_sidecar.volume.store import Store


def request_for(count, origin=Origin.COMMAND, **terms):
    return ReshardRequest(target=Topology(db_instance_num=count), origin=origin, **terms)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def reshard(volume, count, *, engine=None, **terms):
    """Returns the outcome."""
    with Store.open(volume) as store, Resharder(store, engine) as resharder:
        resharder.submit(request_for(count, **terms))
        wait_until(lambda: store.state.reshard is None)
        return store.state.last_reshard
