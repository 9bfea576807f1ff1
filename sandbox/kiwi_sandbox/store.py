"""One KiwiStore in a sandbox, handled as a user would: through kubectl and its Service."""

import base64
import json
import subprocess
from collections.abc import Callable
from pathlib import Path

from kiwi_model.protocol import ENGINE_PORT, STORE_DIRECTORY
from kiwi_operator.children.names import Names
from kiwi_operator.resource.base import GROUP, KIND, VERSION
from kiwi_operator.resource.status import ConditionType, Status
from kiwi_sandbox.kubectl import Kubectl, Object
from kiwi_sandbox.network import ADDRESS_ANNOTATION
from kiwi_sandbox.readback import Address
from kiwi_sandbox.sandbox import Sandbox, scripts_directory
from kiwi_sandbox.waiting import wait_for


class Store:
    def __init__(self, sandbox: Sandbox, name: str, kubectl: Kubectl | None = None) -> None:
        self.kubectl = kubectl or sandbox.kubectl
        self.name = name
        self.names = Names(self.kubectl.namespace, name)
        self._sandbox = sandbox

    def manifest(self, **spec: object) -> Object:
        return {
            "apiVersion": f"{GROUP}/{VERSION}",
            "kind": KIND,
            "metadata": {"name": self.name},
            "spec": {"image": "registry.example.com/kiwi:0.1.0", **spec},
        }

    def edit_command(self, **spec: object) -> tuple[str, ...]:
        return "patch", "kiwistore", self.name, "--type=merge", "-p", json.dumps({"spec": spec})

    def edit(self, **spec: object) -> None:
        self.kubectl(*self.edit_command(**spec))

    def wait_until(self, what: str, holds: Callable[[Status], object]) -> Status:
        """Passes over any status that is older than the latest edit."""
        path = f"/apis/{GROUP}/{VERSION}/namespaces/{self.kubectl.namespace}/kiwistores/{self.name}"

        def look() -> Status | None:
            item = self._sandbox.plane.read(path)
            status = Status.model_validate(item.get("status", {}))
            is_current = status.observed_generation == item.get("metadata", {}).get("generation")
            return status if is_current and holds(status) else None

        return wait_for(f"{self.name} {what}", look)

    def wait_until_ready(self) -> Status:
        return self.wait_until("to be ready", is_ready)

    def address(self) -> Address:
        annotations = self.kubectl.get("service", self.name)["metadata"]["annotations"]
        host, port = annotations[ADDRESS_ANNOTATION.format(port=ENGINE_PORT)].split(":")
        return host, int(port)

    def password(self) -> str:
        secret = self.kubectl.get("secret", self.names.connection)
        return base64.b64decode(secret["data"]["password"]).decode()

    def create_claim(self, name: str) -> Path:
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}}
        self.kubectl.apply({**claim, "spec": spec})
        return self.claim_directory(name)

    def claim_directory(self, name: str) -> Path:
        volume = wait_for(
            f"the claim {name} to be bound",
            lambda: self.kubectl.get("pvc", name)["spec"].get("volumeName"),
        )
        return Path(self.kubectl.get("pv", volume)["spec"]["hostPath"]["path"])


def is_ready(status: Status) -> bool:
    ready = status.condition(ConditionType.READY)
    return ready is not None and ready.holds


def data_directory(claim: Path) -> Path:
    """Kiwi's `data-dir`, which holds a directory for each instance."""
    volume = claim / STORE_DIRECTORY
    command = [str(scripts_directory() / "kiwi-store"), "status", str(volume), "--json"]
    return Path(json.loads(subprocess.check_output(command))["data_dirs"][0])
