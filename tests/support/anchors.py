"""A store in a running sandbox, with the ways in which end-to-end tests use and inspect it."""

import base64
import json
import time
from contextlib import closing, contextmanager

import psutil
import redis

from kiwi_model.protocol import STORE_DIRECTORY
from kiwi_operator.resource.status import ConditionType
from kiwi_sandbox.demo import sample
from kiwi_sandbox.network import ADDRESS_ANNOTATION
from kiwi_sandbox.processes import wait_for
from kiwi_sandbox.readback import Client, read_server
from kiwi_sandbox.sandbox import Store, is_ready
from kiwi_sidecar.volume.store import read_state
from tests.support.cluster import new_namespace
from tests.support.workload import Workload

KEYS = {f"key:{number}": f"value {number}" for number in range(20)}
ADOPTING = {
    "storage": {"existingClaim": "kept"},
    "bootstrap": {"adopt": {"path": sample.DATA_PATH}},
}
API_GROUPS = {"kiwistores": "apis/kiwistore.io/v1alpha1", "statefulsets": "apis/apps/v1"}


@contextmanager
def operator_away(running):
    running.operator.kill()
    try:
        yield
    finally:
        running.operator = running.start_operator()


class Orders(Store):
    """Named orders, in a namespace of its own."""

    def __init__(self, running):
        super().__init__(running, "orders", new_namespace(running.plane))
        self.running = running

    def close(self):
        namespace = f"namespace/{self.kubectl.namespace}"
        self.kubectl("delete", namespace, "--wait=false", "--ignore-not-found")

    def look(self, plural, name=""):
        """Empty if there is no such object. It costs far less than kubectl."""
        group = API_GROUPS.get(plural, "api/v1")
        path = f"/{group}/namespaces/{self.kubectl.namespace}/{plural}/{name}"
        return self.running.plane.read(path)

    def text(self, **spec):
        return json.dumps(self.manifest(**{"storage": {"size": "1Gi"}, **spec}))

    def apply(self, **spec):
        self.kubectl("apply", "-f", "-", stdin=self.text(**spec))

    def put_secret(self, name, values):
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}
        self.kubectl.apply(secret | {"stringData": values})

    def patch_status(self, status):
        change = json.dumps({"status": status})
        self.kubectl(
            "patch", "kiwistore/orders", "--subresource=status", "--type=merge", "-p", change
        )

    def await_stalled(self, reason):
        def is_stalled(status):
            condition = status.condition(ConditionType.STALLED)
            return condition and condition.holds and condition.reason == reason

        return self.wait_until(f"to stall with {reason}", is_stalled)

    def await_settled(self, count):
        def is_settled(status):
            return (
                is_ready(status)
                and status.condition(ConditionType.RECONCILING).reason == "Settled"
                and status.manifest.db_instance_num == count
            )

        return self.wait_until(f"to settle with {count} instances", is_settled)

    def on_disk(self, claim="orders-data"):
        return read_state(self.claim_directory(claim) / STORE_DIRECTORY)

    def pod(self):
        return self.look("pods", "orders-0")

    def pod_uid(self):
        return self.pod().get("metadata", {}).get("uid")

    def replace_pod(self):
        old = self.pod_uid()
        self.kubectl("delete", "pod", "orders-0", "--wait=false")
        wait_for("a new pod", lambda: self.pod_uid() not in (old, None))

    def await_ready_pod(self):
        self.kubectl("wait", "pod/orders-0", "--for=condition=Ready", "--timeout=120s")

    def listeners(self):
        """The pid behind each of the pod's ports."""
        ip = self.pod()["status"]["podIP"]
        return {
            socket.laddr.port: socket.pid
            for socket in psutil.net_connections("tcp")
            if socket.status == psutil.CONN_LISTEN and socket.laddr.ip == ip
        }

    def engines(self):
        """Their pids. Each has its config in the pod's own directory."""
        uid = self.pod_uid()
        return {
            process.pid
            for process in psutil.process_iter(["cmdline"])
            if any(
                uid in word and word.endswith("/kiwi.conf")
                for word in process.info["cmdline"] or ()
            )
        }

    def processes(self):
        """Changes if the router, the control process or an engine restarts."""
        listeners, engines = self.listeners(), self.engines()
        assert 6379 in listeners
        assert engines
        return listeners, engines

    def entrance(self):
        """The address and password that an application would be given now."""
        service, secret = self.look("services", "orders"), self.look("secrets", "orders-connection")
        try:
            address = service["metadata"]["annotations"][ADDRESS_ANNOTATION.format(port=6379)]
            password = base64.b64decode(secret["data"]["password"]).decode()
        except KeyError:
            raise redis.ConnectionError("there is no Service or no connection Secret") from None
        host, port = address.split(":")
        return (host, int(port)), password

    def client(self):
        address, password = self.entrance()
        return closing(Client(address, password=password))

    def read(self):
        address, password = self.entrance()
        return read_server(address, password=password)

    def write_keys(self):
        with self.client() as client:
            for key, value in KEYS.items():
                client.ask("SET", key, value)

    def has_its_keys(self):
        return {key: entry["value"] for key, entry in self.read().items()} == KEYS


class FollowingClient(Client):
    """Looks up the address and the password for each connection."""

    def __init__(self, store):
        self._store = store
        self._is_open = False
        super().__init__(store.entrance()[0])

    def connect(self):
        if not self._is_open:
            time.sleep(0.2)  # or a store that is down has the API server asked without rest
            address, password = self._store.entrance()
            super().__init__(address, password=password)
            super().connect()
            self._is_open = True

    def close(self):
        self._is_open = False
        super().close()


class FollowingWorkload(Workload):
    """Goes on writing when the Service is made again or the password changes."""

    def __init__(self, store, **options):
        super().__init__(None, **options)
        self._connect = lambda: FollowingClient(store)
