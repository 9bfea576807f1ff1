"""The whole local cluster: control plane, node, CRD, admission policy and operator.

A `Store` in it is handled as a user would: through kubectl and its Service.
"""

import base64
import contextlib
import json
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from kiwi_model.protocol import API_PORT, ENGINE_PORT, STORE_DIRECTORY
from kiwi_model.refusal import Refusal
from kiwi_operator.children.names import Names
from kiwi_operator.manifests import cluster_objects, lease_rules, operator_rules
from kiwi_operator.resource.base import GROUP, KIND, VERSION
from kiwi_operator.resource.status import ConditionType, Status
from kiwi_sandbox.control_plane import ControlPlane, control_plane
from kiwi_sandbox.kubectl import Kubectl, Object
from kiwi_sandbox.network import ADDRESS_ANNOTATION, usable_port
from kiwi_sandbox.node.launch import start_node
from kiwi_sandbox.node.volumes import STORAGE_CLASS
from kiwi_sandbox.processes import Daemon, wait_for
from kiwi_sandbox.readback import Address
from kiwi_sandbox.reasons import Reason
from kiwi_sandbox.tools import Engine, find_engine, stand_in_engine

OPERATOR = "kiwi-operator"
PLUGIN = "kubectl-kiwi"
OPERATOR_NAMESPACE = "kiwi-system"
# Not the default: a lone operator needs none, and would lose it when the machine sleeps.
LEASE_OPTION = f"--lease={OPERATOR_NAMESPACE}/{OPERATOR}"


class Sandbox:
    def __init__(
        self, plane: ControlPlane, engine: Engine, operator_options: Sequence[str]
    ) -> None:
        self.plane = plane
        self.engine = engine
        self.kubectl = plane.kubectl
        self.kubeconfig = plane.directory / "kubeconfig"  # there only while the sandbox is ready
        self.metrics_urls: dict[str, str] = {}  # by the operator's name
        self._operator_options = operator_options
        self.operator = self.start_operator()

    def start_operator(self, name: str = OPERATOR, *options: str) -> Daemon:
        """With no rights but those that the chart gives."""
        token = self.kubectl(
            "create", "token", OPERATOR, "-n", OPERATOR_NAMESPACE, "--duration=8760h"
        )
        kubeconfig = self.plane.private / f"{name}-kubeconfig"
        self.plane.write_kubeconfig(kubeconfig, token=token.strip())
        node = self.plane.network.node
        self.metrics_urls[name] = f"http://{node}:{usable_port(node)}/metrics"
        options = (f"--metrics-url={self.metrics_urls[name]}", *self._operator_options, *options)
        command = [str(scripts_directory() / OPERATOR), "run", *options]
        return self.plane.start(name, command, {"KUBECONFIG": str(kubeconfig)})


@contextlib.contextmanager
def sandbox(directory: Path, *, operator_options: Sequence[str] = ()) -> Iterator[Sandbox]:
    """Nothing is started unless `directory` is new or empty."""
    engine = find_engine()
    _take_over(directory)
    objects = [*cluster_objects(), STORAGE_CLASS, *_operator_identity()]
    with control_plane(directory, objects=objects) as plane:
        _check_sidecar_port(plane.network.node)
        programs = plane.directory / "bin"
        programs.mkdir()
        (programs / "kiwi").symlink_to(engine.path)
        (programs / "kubectl").symlink_to(plane.kubectl.program)
        (programs / PLUGIN).symlink_to(scripts_directory() / PLUGIN)
        start_node(plane, programs=[programs, scripts_directory()])
        running = Sandbox(plane, engine, operator_options)
        plane.wait_for_controller_manager()
        plane.write_kubeconfig(running.kubeconfig)
        try:
            yield running
        finally:
            running.kubeconfig.unlink(missing_ok=True)


def scripts_directory() -> Path:
    """Where this installation's commands are, whether or not that is on PATH."""
    return stand_in_engine().path.parent


def _take_over(directory: Path) -> None:
    try:
        # One separates the entries of PATH, and the other starts a comment in Kiwi's config.
        if {":", "#"} & set(str(directory.resolve())):
            raise OSError(0, "Its path has a : or a #")
        directory.mkdir(parents=True, exist_ok=True)
        if any(directory.iterdir()):
            raise FileExistsError(0, "It is not empty")
        directory.chmod(0o700)  # pods' Secrets are files in it
    except OSError as error:
        raise Refusal(
            Reason.DIRECTORY_UNUSABLE,
            expected="a new or empty directory of your own",
            found=f"{directory} ({error.strerror})",
            next_step="Name another directory.",
        ) from error


def _check_sidecar_port(address: str) -> None:
    """The node moves a taken port, but the operator would call the program that has it."""
    if usable_port(address, API_PORT) != API_PORT:
        raise Refusal(
            Reason.PORT_IN_USE,
            expected=f"port {API_PORT} to be free for sidecars",
            found="a program that has it on every address",
            next_step="Stop that program, or have it listen on one address.",
        )


def _operator_identity() -> list[Object]:
    rbac = "rbac.authorization.k8s.io"
    account = {"name": OPERATOR, "namespace": OPERATOR_NAMESPACE}

    def grant(kind: str, metadata: Object, rules: list[Object]) -> list[Object]:
        named = {"apiVersion": f"{rbac}/v1", "metadata": metadata}
        binding = {
            "roleRef": {"apiGroup": rbac, "kind": kind, "name": OPERATOR},
            "subjects": [{"kind": "ServiceAccount", **account}],
        }
        return [
            {**named, "kind": kind, "rules": rules},
            {**named, "kind": f"{kind}Binding", **binding},
        ]

    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": OPERATOR_NAMESPACE}},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account},
        *grant("ClusterRole", {"name": OPERATOR}, operator_rules()),
        *grant("Role", account, lease_rules()),
    ]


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
