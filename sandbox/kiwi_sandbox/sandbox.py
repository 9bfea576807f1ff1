"""The whole local cluster: control plane, node, CRD, admission policy and operator."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from kiwi_model.protocol import API_PORT
from kiwi_model.refusal import Refusal
from kiwi_operator.manifests import cluster_objects, lease_rules, operator_rules
from kiwi_sandbox.control_plane import ControlPlane, control_plane
from kiwi_sandbox.engine import Engine, find_engine, stand_in_engine
from kiwi_sandbox.kubectl import Object
from kiwi_sandbox.network import usable_port
from kiwi_sandbox.node.claims import STORAGE_CLASS
from kiwi_sandbox.node.launch import start_node
from kiwi_sandbox.processes import Daemon
from kiwi_sandbox.reasons import Reason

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
