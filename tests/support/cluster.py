"""A real API server for tests, with a kubeconfig of its own.

@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster"), cluster_objects()) as plane:
        yield plane

def test_something(plane):
    kubectl = new_namespace(plane)
    kubectl.apply(store)
    assert kubectl.attempt("delete", "kiwistore", "orders").returncode == 1
"""

import dataclasses
import json
import secrets
import subprocess

from kiwi_sandbox.control_plane import control_plane
from kiwi_sandbox.processes import python_environment


def api_server(directory, objects=()):
    """No controllers run: nothing makes pods, collects garbage or finishes deleting a claim."""
    return control_plane(directory, objects=objects, controllers=False)


def new_namespace(plane):
    """Returns a kubectl for a namespace that no other test uses, and in which pods are accepted."""
    name = f"test-{secrets.token_hex(4)}"
    kubectl = dataclasses.replace(plane.kubectl, namespace=name)
    kubectl.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}},
    )
    return kubectl


class Plugin:
    """`kubectl kiwi`, as a user of a sandbox types it, in the namespace of `kubectl`."""

    def __init__(self, running, kubectl):
        self.namespace = kubectl.namespace
        self.environment = {
            **python_environment(),
            "PATH": str(running.plane.directory / "bin"),
            "KUBECONFIG": str(running.kubeconfig),
            "HOME": str(running.plane.private),
        }

    def command(self, *arguments):
        return ["kubectl", "kiwi", "-n", self.namespace, *arguments]

    def __call__(self, *arguments, status=0, stdin=subprocess.DEVNULL):
        result = subprocess.run(
            self.command(*arguments),
            env=self.environment,
            stdin=stdin,
            capture_output=True,
            text=True,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "-o", "json", status=status).stdout)
