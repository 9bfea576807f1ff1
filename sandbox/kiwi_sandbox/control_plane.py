"""A real etcd, API server and controller manager, on loopback and without root.

etcd listens only on sockets inside a private directory, and the API server takes only tokens.
"""

import contextlib
import datetime
import http.client
import ipaddress
import json
import os
import secrets
import ssl
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kiwi_sandbox import tools
from kiwi_sandbox.kubectl import Kubectl, Object
from kiwi_sandbox.network import Network, reserve_network, usable_port
from kiwi_sandbox.processes import Daemon, python_environment, wait_for

# Relative to the working directory, since a socket's path may have only 108 bytes.
ETCD_CLIENT_URL = "unix://etcd-client:0"
ETCD_PEER_URL = "unix://etcd-peer:0"
# No endpoint controllers: the API server refuses loopback endpoints.
CONTROLLERS = (
    "deployment",
    "garbagecollector",
    "job",
    "namespace",
    "persistentvolume-binder",
    "pv-protection",
    "pvc-protection",
    "replicaset",
    "root-ca-cert-publisher",
    "serviceaccount",
    "statefulset",
)


def write_private(path: Path, text: str) -> None:
    """The file appears whole, and no other user can ever read it."""
    partial = path.with_name(f".{path.name}.partial")
    with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(text)
    partial.replace(path)


def _write_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    write_private(path, pem.decode())
    return key


def _write_certificate(path: Path, *, key: ec.EllipticCurvePrivateKey, address: str) -> None:
    """Self-signed: clients trust this very certificate."""
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "kiwi-sandbox")])
    now = datetime.datetime.now(datetime.UTC)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=365))
        .add_extension(names, critical=False)
        .sign(key, hashes.SHA256())
    )
    path.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))


class ControlPlane:
    def __init__(self, directory: Path, network: Network, stack: contextlib.ExitStack) -> None:
        self.network = network
        self.directory = directory
        self.logs = directory / "logs"
        self.private = directory / "control-plane"
        self.private.mkdir(mode=0o700, parents=True)
        self._bin = tools.install(*tools.KUBERNETES)
        self._stack = stack
        self._daemons: list[Daemon] = []
        self._port = usable_port(network.node)
        self.admin_token = secrets.token_hex(32)
        self.certificate = self.private / "server.crt"
        self.key = self.private / "server.key"
        self.node_caller_certificate = self.private / "node-caller.crt"
        self.server = f"https://{network.node}:{self._port}"
        self.kubeconfig = self.private / "kubeconfig"
        self.kubectl = Kubectl(self._bin / "kubectl", self.kubeconfig)

    def write_kubeconfig(self, path: Path, *, token: str | None = None) -> None:
        """For the administrator, unless a token is given."""
        name = "kiwi-sandbox"
        cluster = {"server": self.server, "certificate-authority": str(self.certificate)}
        context = {"cluster": name, "user": name, "namespace": "default"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": context}],
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token or self.admin_token}}],
        }
        write_private(path, yaml.safe_dump(config))

    def check_running(self) -> None:
        for daemon in self._daemons:
            daemon.check_running()

    def read(self, path: str) -> Object:
        """For polling, since it costs far less than kubectl. Empty if there is no such object."""
        return dict(json.loads(self._get(path) or "{}"))

    def start_api_server(self) -> None:
        for certificate in (self.certificate, self.node_caller_certificate):
            key = _write_key(certificate.with_suffix(".key"))
            _write_certificate(certificate, key=key, address=self.network.node)
        _write_key(self.private / "accounts.key")
        write_private(
            self.private / "tokens.csv", f"{self.admin_token},admin,admin,system:masters\n"
        )
        self.write_kubeconfig(self.kubeconfig)
        self._start(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--heartbeat-interval=10",
            "--election-timeout=100",
            f"--listen-client-urls={ETCD_CLIENT_URL}",
            f"--advertise-client-urls={ETCD_CLIENT_URL}",
            f"--listen-peer-urls={ETCD_PEER_URL}",
            f"--initial-advertise-peer-urls={ETCD_PEER_URL}",
            f"--initial-cluster=default={ETCD_PEER_URL}",
        )
        self._start(
            "kube-apiserver",
            f"--etcd-servers={ETCD_CLIENT_URL}",
            f"--bind-address={self.network.node}",
            f"--advertise-address={self.network.node}",
            f"--secure-port={self._port}",
            f"--service-cluster-ip-range={self.network.services}",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--kubelet-certificate-authority=server.crt",
            "--kubelet-client-certificate=node-caller.crt",
            "--kubelet-client-key=node-caller.key",
            # Otherwise it turns the websocket of `kubectl exec` into SPDY, which the node lacks.
            "--feature-gates=TranslateStreamCloseWebsocketRequests=false",
            "--anonymous-auth=false",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
        )
        wait_for("the API server to be ready", self._is_ready)

    def install(self, objects: Sequence[Object]) -> None:
        self.kubectl.apply(*objects)
        if any(item["kind"] == "CustomResourceDefinition" for item in objects):
            wait_for("the CRDs to be established", self._has_established_crds)

    def start_controller_manager(self) -> None:
        self._start(
            "kube-controller-manager",
            "--kubeconfig=kubeconfig",
            "--leader-elect=false",
            "--secure-port=0",
            f"--controllers={','.join(CONTROLLERS)}",
            "--root-ca-file=server.crt",
            "--flex-volume-plugin-dir=flex",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        )

    def wait_for_controller_manager(self) -> None:
        """Until the default ServiceAccount is there, the API server refuses pods."""
        path = "/api/v1/namespaces/default/serviceaccounts/default"
        wait_for("the controller manager to start", lambda: self.read(path))

    def start(self, name: str, command: Sequence[str | Path], env: Mapping[str, str]) -> Daemon:
        """Runs a program for as long as the control plane does."""
        daemon = Daemon(
            command,
            log=self.logs / f"{name}.log",
            cwd=self.private,
            env={**python_environment(), "HOME": str(self.private), **env},
        )
        self._daemons.append(self._stack.enter_context(daemon))
        return daemon

    def _start(self, program: str, *arguments: str) -> None:
        self.start(program, [self._bin / program, *arguments], {})

    def _is_ready(self) -> bool:
        return bool(self._get("/readyz") and self._get("/api/v1/namespaces/default"))

    def _has_established_crds(self) -> bool:
        crds = self.read("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
        return bool(crds) and all(
            any(
                (condition["type"], condition["status"]) == ("Established", "True")
                for condition in crd["status"].get("conditions") or ()
            )
            for crd in crds["items"]
        )

    def _get(self, path: str) -> bytes | None:
        self.check_running()
        trust = ssl.create_default_context(cafile=self.certificate)
        connection = http.client.HTTPSConnection(
            self.network.node, self._port, context=trust, timeout=5
        )
        with contextlib.closing(connection), contextlib.suppress(ConnectionError, TimeoutError):
            connection.request("GET", path, headers={"Authorization": f"Bearer {self.admin_token}"})
            if (response := connection.getresponse()).status == http.HTTPStatus.OK:
                return response.read()
        return None


@contextlib.contextmanager
def control_plane(
    directory: Path, *, objects: Sequence[Object] = (), controllers: bool = True
) -> Iterator[ControlPlane]:
    """Yields once `objects` are installed, while the controller manager is still starting.

    CRDs belong in `objects`: the garbage collector takes half a minute to notice a later one.
    """
    with contextlib.ExitStack() as stack:
        plane = ControlPlane(directory.resolve(), stack.enter_context(reserve_network()), stack)
        plane.start_api_server()
        if objects:
            plane.install(objects)
        if controllers:
            plane.start_controller_manager()
        yield plane
