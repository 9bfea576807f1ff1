"""The cluster under test. Only kubectl and Helm reach it from outside; all else runs in pods."""

import json
import os
import secrets
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import tenacity

from kiwi_sandbox import tools
from kiwi_sandbox.sandbox import scripts_directory
from tests.kubelet import programs

SCRIPT = Path(__file__).with_name("local-cluster")
TOOLS = (*tools.KUBERNETES, "kubernetes-node 1.34.*", "kubernetes-helm", "cni-plugins", "coredns")
PATIENCE_SECONDS = 300
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}

# Ends the cluster when its input closes, so also when the tests are killed.
KEEPER = '"$0" up "$1" && echo ready && cat >/dev/null; "$0" down "$1"'


def eventually(check):
    """Repeats `check` until its assertions hold, and returns its result."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type((AssertionError, KeyError)),
        wait=tenacity.wait_fixed(0.5),
        stop=tenacity.stop_after_delay(PATIENCE_SECONDS),
        reraise=True,
    )(check)


@dataclass(frozen=True)
class Cluster:
    environment: dict
    entrance: tuple = ()  # runs a command in the cluster's network
    namespace: str = "default"

    def command(self, program, *arguments):
        # kubectl takes no option before the name of a plugin.
        first, rest = arguments[0], arguments[1:]
        scope = f"--namespace={self.namespace}"
        words = (first, *rest, scope) if first == "kiwi" else (scope, first, *rest)
        return *self.entrance, program, *words

    def attempt(self, *arguments, stdin=""):
        command = self.command("kubectl", *arguments)
        return programs.attempt(*command, input=stdin, env=self.environment)

    def kubectl(self, *arguments, stdin=""):
        return programs.run(*self.command("kubectl", *arguments), input=stdin, env=self.environment)

    def helm(self, *arguments):
        return programs.run(*self.command("helm", *arguments), env=self.environment)

    def get(self, *arguments):
        """An object, or a list with `items`. Empty if there is no such object."""
        return json.loads(self.kubectl("get", *arguments, "--ignore-not-found", "-o=json") or "{}")

    def apply(self, kind, name, **content):
        metadata = {"name": name} | content.pop("metadata", {})
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": metadata} | content
        self.kubectl("apply", "--filename=-", stdin=json.dumps(manifest))

    def restricted_namespace(self, name):
        self.apply("Namespace", name, metadata={"labels": RESTRICTED})
        scoped = replace(self, namespace=name)
        eventually(lambda: scoped.kubectl("get", "serviceaccount", "default"))
        return scoped

    @contextmanager
    def temporary_namespace(self, purpose):
        name = f"e2e-{purpose}-{secrets.token_hex(3)}"
        try:
            yield self.restricted_namespace(name)
        finally:
            self.kubectl("delete", "namespace", name, "--wait=false")

    def start_pod(self, name, image, command, *, files):
        """Finds `files` in /files, and can write to /tmp."""
        self.apply("ConfigMap", name, data=files)
        container = {
            "name": name,
            "image": image,
            "command": command,
            "workingDir": "/tmp",
            "volumeMounts": [{"name": one, "mountPath": f"/{one}"} for one in ("files", "tmp")],
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": 20002,
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
        spec = {
            "containers": [container],
            "volumes": [
                {"name": "files", "configMap": {"name": name}},
                {"name": "tmp", "emptyDir": {}},
            ],
            "terminationGracePeriodSeconds": 1,
        }
        self.apply("Pod", name, metadata={"labels": {"app": name}}, spec=spec)
        self.kubectl("wait", "pod", name, "--for=condition=Ready", f"--timeout={PATIENCE_SECONDS}s")

    def describe(self):
        """What helps to explain a failure, from the tests' namespaces."""
        parts = []
        for item in self.get("namespaces")["items"]:
            name = item["metadata"]["name"]
            if name.startswith("e2e-") and item["status"]["phase"] == "Active":
                scoped = replace(self, namespace=name)
                commands = [("get", "pods"), ("get", "kiwistores", "-o=yaml"), ("events",)]
                for pod in scoped.kubectl("get", "pods", "-o=name").split():
                    commands.append(("logs", pod, "--all-containers", "--prefix", "--tail=40"))
                for command in commands:
                    result = scoped.attempt(*command)
                    parts.append(f"{name}: {' '.join(command)}\n{result.stdout}{result.stderr}")
        return "\n".join(parts)


def _environment(directory, kubeconfig):
    """With a home of its own, no program can find the user's kubeconfig or credentials."""
    conda = tools.install(*TOOLS)
    return {
        "PATH": os.pathsep.join([str(conda), str(scripts_directory()), os.environ["PATH"]]),
        "TOOLS": str(conda.parent),
        "HOME": str(directory),
        "KUBECONFIG": str(kubeconfig),
    }


@contextmanager
def named_cluster(kubeconfig, archive, directory):
    cluster = Cluster(_environment(directory, Path(kubeconfig).resolve()))
    # Given no context, kubectl would try a port on this machine.
    cluster.kubectl("config", "view", "--minify")
    loader = os.environ.get("E2E_LOAD")
    assert loader, "Set E2E_LOAD to a command that loads an image archive: see docs/testing.md."
    programs.run(*shlex.split(loader), archive)
    yield cluster


@contextmanager
def local_cluster(archive, directory):
    programs.run(SCRIPT, "check")
    programs.require(
        containerd="containerd",
        runc="runc",
        catatonit="catatonit",
        iptables="iptables",
        ip="iproute2",
        openssl="openssl",
    )
    state = directory / "node"
    environment = _environment(directory, state / "kubeconfig")
    with subprocess.Popen(
        ["sh", "-c", KEEPER, SCRIPT, state],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        start_new_session=True,
    ) as keeper:
        assert keeper.stdout.readline(), f"The cluster did not start. Its logs are in {state}/logs."
        programs.run(SCRIPT, "load", state, archive, env=environment)
        yield Cluster(environment, entrance=(SCRIPT, "exec", state, "--"))
    for bulky in ("etcd", "var/lib", "volumes"):
        shutil.rmtree(state / bulky)
