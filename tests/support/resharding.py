"""Reshards a volume that no engine serves, in this process."""

from kiwi_model.reshard.request import Origin, ReshardRequest
from kiwi_model.topology.model import Topology
from kiwi_sidecar.reshard.resharder import Resharder
from kiwi_sidecar.volume.store import Store
from tests.support.serving import wait_until


def request_for(count, origin=Origin.COMMAND, *, routing="Kiwi", **terms):
    return ReshardRequest(
        target=Topology(db_instance_num=count, routing=routing), origin=origin, **terms
    )


def await_outcome(store):
    wait_until(lambda: store.state.reshard is None, "the reshard's end")
    return store.state.last_reshard


def reshard(volume, count, *, engine=None, **terms):
    """Returns the outcome."""
    with Store.open(volume) as store, Resharder(store, engine) as resharder:
        resharder.submit(request_for(count, **terms))
        return await_outcome(store)
