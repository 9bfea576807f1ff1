"""The chart, installed by Helm on a real API server."""

import contextlib
import http.client
import shutil
import subprocess
import sys
import tomllib
from urllib.parse import urlsplit

import pytest
import yaml

from kiwi_operator.manifests import POLICY_NAME, generated_files
from kiwi_sandbox import tools
from kiwi_sandbox.network import usable_port
from kiwi_sandbox.processes import python_environment
from kiwi_sandbox.waiting import wait_for
from tests.support.cluster import api_server, new_namespace
from tests.support.operator import CHECKOUT, Bench

CHART = CHECKOUT / "charts" / "kiwi-operator"

# The image's user has no name and no writable directory, and logs in with its mounted token.
AS_IN_A_POD = """
import pwd, sys, tempfile
from kubernetes.aio.config import incluster_config

pwd.getpwuid = {}.__getitem__
tempfile._candidate_tempdir_list = list
incluster_config.SERVICE_TOKEN_FILENAME = sys.argv.pop(1)
incluster_config.SERVICE_CERT_FILENAME = sys.argv.pop(1)

from kiwi_operator.cli import main
main()
"""


@pytest.fixture
def empty_plane(tmp_path):
    with api_server(tmp_path / "cluster") as plane:
        yield plane


def helm(kubectl, *arguments):
    result = subprocess.run(
        [tools.install("kubernetes-helm") / "helm", f"--namespace={kubectl.namespace}", *arguments],
        env={"KUBECONFIG": str(kubectl.kubeconfig), "HOME": str(kubectl.kubeconfig.parent)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


def older_chart(directory):
    """With another version, and another short name in its CRD."""
    shutil.copytree(CHART, directory)
    for name, now, then in (
        ("Chart.yaml", "ersion: 0.", "ersion: 0.0.1-0."),
        ("generated/kiwistores.yaml", "- kiwi\n", "- older\n"),
    ):
        (directory / name).write_text((CHART / name).read_text().replace(now, then))
    return directory


def is_healthy(address, port):
    connection = http.client.HTTPConnection(address, port, timeout=10)
    with contextlib.closing(connection), contextlib.suppress(ConnectionError):
        connection.request("GET", "/healthz")
        return connection.getresponse().status == 200
    return False


def test_the_committed_copies_are_current():
    committed = {path: (CHECKOUT / path).read_text() for path in generated_files()}
    assert committed == generated_files(), "run `kiwi-operator generate .`"
    assert max(map(len, committed.values())) < 128 * 1024  # half of what an annotation can hold


def test_the_chart_has_the_packages_version():
    version = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_install_upgrade_run_and_uninstall(empty_plane, tmp_path):
    system, bench = new_namespace(empty_plane), Bench(new_namespace(empty_plane))
    system("label", "ns", system.namespace, "pod-security.kubernetes.io/enforce=restricted")
    helm(system, "install", "kiwi", older_chart(tmp_path / "older"))
    assert system.get("crd", "kiwistores.kiwistore.io")["spec"]["names"]["shortNames"] == ["older"]
    values = "image.repository=example.com/ours,image.tag=7,nodeSelector.disk=ssd,podLabels.a=b"
    helm(system, "upgrade", "kiwi", CHART, f"--set={values}")
    assert system.get("crd", "kiwistores.kiwistore.io")["spec"]["names"]["shortNames"] == ["kiwi"]

    template = system.get("deployment", "kiwi-operator")["spec"]["template"]
    assert template["spec"]["nodeSelector"] == {"disk": "ssd"}
    assert template["metadata"]["labels"]["a"] == "b"
    template["metadata"]["name"] = "operator"
    system.apply({"apiVersion": "v1", "kind": "Pod"} | template)

    # The Deployment's own command and account, on loopback.
    address = empty_plane.network.node
    port = usable_port(address)
    command = template["spec"]["containers"][0]["command"]
    arguments = [word.replace("0.0.0.0:8080", f"{address}:{port}") for word in command[1:]]
    assert "0.0.0.0" not in " ".join(arguments)
    token = tmp_path / "token"
    token.write_text(system("create", "token", template["spec"]["serviceAccountName"]).strip())
    server = urlsplit(empty_plane.server)
    env = python_environment() | {
        "KUBERNETES_SERVICE_HOST": server.hostname,
        "KUBERNETES_SERVICE_PORT": str(server.port),
    }
    program = [sys.executable, "-P", "-c", AS_IN_A_POD, token, empty_plane.certificate]
    with subprocess.Popen([*program, *arguments], env=env) as operator:
        try:
            wait_for("a verdict", lambda: is_healthy(address, port) or operator.poll() is not None)
            assert operator.returncode is None
            bench.apply()
            bench.until_condition("Reconciling", "WaitingForPod")
        finally:
            operator.terminate()
    assert operator.returncode == 0
    children = bench.children()
    sidecar = children["StatefulSet/orders"]["spec"]["template"]["spec"]["initContainers"][0]
    assert sidecar["image"] == "example.com/ours:7"

    helm(system, "uninstall", "kiwi")
    assert not system.get("deployment", "kiwi-operator")
    assert bench.status()
    assert bench.children() == children
    assert system.get("validatingadmissionpolicy", POLICY_NAME)
    assert system.get("validatingadmissionpolicybinding", POLICY_NAME)
    helm(system, "install", "kiwi", CHART, "--set=platformAssignsUser=true")
    pod = system.get("deployment", "kiwi-operator")["spec"]["template"]["spec"]
    assert "runAsUser" not in pod["securityContext"]
    assert "--platform-assigns-user" in pod["containers"][0]["command"]
