"""Compares the volume, the status, the objects and the serving Kiwi with the model."""

import time

import redis

from kiwi_model.protocol import STORE_DIRECTORY
from kiwi_sandbox.processes import wait_for
from kiwi_sidecar.volume.store import read_state
from tests.end_to_end.walk.model import Layout, Topology
from tests.support.anchors import operator_away
from tests.support.operator import write_count

PROBE = "a vector set"
PATIENCE_SECONDS = 180
CHILDREN = (
    ("configmaps", "orders-declaration"),
    ("configmaps", "orders-identity"),
    ("secrets", "orders-connection"),
    ("secrets", "orders-token"),
    ("services", "orders"),
    ("services", "orders-headless"),
    ("statefulsets", "orders"),
)


def layout_of(state):
    pinned = state.layout.placement.pinned
    pins = ((slot, one.instance) for one in pinned for slot in range(one.first, one.last + 1))
    topology = Topology(state.topology.db_instance_num, str(state.topology.routing))
    return Layout(topology, frozenset(pins))


def topology_of(fields):
    return fields and Topology(fields["dbInstanceNum"], fields["routing"])


def eventually(check):
    """Returns what `check` does, once none of its assertions fails."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return check()
        except (AssertionError, redis.RedisError):
            if time.monotonic() > deadline:
                raise
        time.sleep(0.25)


class Checks:
    def __init__(self, store, model):
        self._store, self._model = store, model
        self._volume = store.claim_directory("orders-data") / STORE_DIRECTORY
        self._first = self._last = read_state(self._volume)
        self._pod = store.pod_uid()

    def on_disk(self):
        state = read_state(self._volume)
        if layout_of(state) not in self._model.possible or state.store_id != self._first.store_id:
            raise RuntimeError(f"{layout_of(state)} is none of {self._model.possible}")
        return state

    def status(self):
        """With each condition's status and reason under its type."""
        body = self._store.look("kiwistores", "orders")
        status = body.get("status", {})
        assert status.get("observedGeneration") == body["metadata"]["generation"]
        found = {
            one["type"]: (one["status"], one["reason"]) for one in status.get("conditions", ())
        }
        assert found.keys() >= {"Reconciling", "Stalled", "Resharding"}
        return status | {"Ready": ("Absent", "")} | found

    def await_verdict(self):
        """For a spec that is paused or has a fault: it is reported, and takes nothing down."""
        eventually(self._check_verdict)

    def await_stop(self):
        def check():
            self.on_disk()
            assert self._store.pod().get("status", {}).get("podIP")
            assert 6379 not in self._store.listeners()
            status = self.status()
            assert (status["Reconciling"][0], status["Ready"][0] == "True") == ("False", False)

        eventually(check)

    def await_rest(self):
        """For a sound spec that is neither paused nor stopped. Returns the status."""
        model = self._model
        state, status = eventually(self._check_rest)
        assert model.may_reshard or state.epoch == self._last.epoch, "a reshard was not asked for"
        assert model.may_replace_pod or self._store.pod_uid() == self._pod, "the pod was replaced"
        model.come_to_rest(layout_of(state))
        model.may_replace_pod = model.may_be_down = False
        self._last, self._pod = state, self._store.pod_uid()
        return status

    def _check_verdict(self):
        model, status = self._model, self.status()
        self.on_disk()
        if model.spec.get("paused"):
            assert status["Reconciling"][0] == "False"
            assert status["Reconciling"][1] == "Paused" or status["Stalled"][0] == "True"
        elif not model.may_be_down:
            assert status["Stalled"][1] in model.faults, status["Stalled"]
        else:
            assert status["Stalled"][0] == "True", status["Reconciling"]
        if not model.may_be_down:
            assert status["Ready"] == ("True", "Serving"), status["Ready"]
            with self._store.client() as client:
                assert client.ask("VCARD", PROBE) == 1

    def _check_rest(self):
        model, state, status = self._model, self.on_disk(), self.status()
        layout = layout_of(state)
        is_waiting = model.must_wait(layout)
        self._check_mirror(state, status)
        if is_waiting:
            assert state.reshard
            assert status["Resharding"] == ("True", "AwaitingApproval"), status["Resharding"]
            assert topology_of(status["reshard"]["plan"]["target"]) == model.target
            self._check_pins(state.reshard.target, model.wanted_from(layout))
        else:
            assert (layout, state.reshard) == (model.wanted_from(layout), None), status["Stalled"]
            assert (status.get("phase"), status["Resharding"][0]) == ("Stable", "False")
            self._check_pins(state.layout.placement, layout)

        is_outdated = model.target is None and layout.topology != model.stated
        stalled = ("True", "SpecOutOfDate") if is_outdated else ("False", "NoProblem")
        assert status["Stalled"] == stalled, status["Stalled"]
        is_held = is_waiting and status["Reconciling"] == ("True", "WaitingForReshard")
        assert status["Reconciling"][0] == "False" or is_held, status["Reconciling"]
        self._check_objects()
        self._check_engine(status, has_latest_terms=not is_waiting)
        return state, status

    def _check_mirror(self, state, status):
        layout = layout_of(state)
        assert status.get("storeId") == str(state.store_id)
        assert topology_of(status.get("manifest")) == layout.topology
        owners = [instance for _, instance in layout.pins]
        pinned = [owners.count(instance) for instance in range(layout.topology.count)]
        assert [one["pinnedSlots"] for one in status.get("instances", ())] == pinned

    @staticmethod
    def _check_pins(placement, layout):
        owners = placement.slot_map()
        assert all(owners[slot] == instance for slot, instance in layout.pins)

    def _check_objects(self):
        store, spec = self._store, self._model.spec
        for child in CHILDREN:
            assert store.look(*child), f"{child} is missing"
        pod = store.pod()
        assert pod and "deletionTimestamp" not in pod["metadata"]
        assert pod["spec"]["initContainers"][-1]["image"] == spec["image"]
        claim = store.look("persistentvolumeclaims", "orders-data")
        assert claim["spec"]["resources"]["requests"]["storage"] == spec["storage"]["size"]

    def _check_engine(self, status, *, has_latest_terms):
        model = self._model
        assert status["Ready"] == ("True", "Serving"), status["Ready"]
        with self._store.client() as client:
            assert self._finds(client, 1)
            if has_latest_terms:
                assert self._finds(client, model.max_k)
                assert not self._finds(client, model.max_k + 1)
                assert "auth" not in model.spec or self._store.entrance()[1] == model.users_password

    @staticmethod
    def _finds(client, count):
        """Kiwi refuses a search for more than its setting `vector-max-k`."""
        try:
            return client.ask("VSIM", PROBE, "VALUES", 2, 1, 1, "COUNT", count)
        except redis.ResponseError:
            return None

    def check_no_writes(self, seconds):
        """Through a start of the operator, and for `seconds` of passes after it."""
        store, plane = self._store, self._store.running.plane

        def is_alone():
            namespaces = plane.read("/api/v1/namespaces")["items"]
            return all(one["status"]["phase"] == "Active" for one in namespaces)

        def steady_count():
            count = write_count(plane)
            time.sleep(1)
            assert write_count(plane) == count, "the writes never end"
            return count

        def count_writes():
            before, sizes = eventually(steady_count), self.status().get("instances")
            # The one write that the operator owes shows that it has looked at the store.
            with operator_away(store.running):
                store.patch_status({"endpoint": None})
            store.wait_until("to be looked at", lambda status: status.endpoint)
            for second in range(seconds):
                store.kubectl("annotate", "pod/orders-0", f"wake={second}", "--overwrite")
                time.sleep(1)
            return eventually(steady_count) - before - 2, self.status().get("instances") != sizes

        wait_for("other tests' namespaces to go", is_alone)
        writes, has_new_sizes = count_writes()
        if has_new_sizes:  # they show the clients' last writes up to half a minute late
            writes, _ = count_writes()
        assert writes == 0
