"""A store, and an application that knows every write that the store has acknowledged."""

import base64
import itertools
import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from kiwi_model.protocol import STORE_DIRECTORY
from kiwi_operator.children.names import MOUNTS
from kiwi_operator.resource.base import GROUP, KIND, VERSION
from tests.kubelet import images
from tests.kubelet.cluster import eventually
from tests.support import workload

APPLICATION = "application"
SOME_WRITES = 100
_seeds = itertools.count(1)


class Store:
    def __init__(self, cluster, name="orders"):
        self.cluster, self.name, self.pod_name = cluster, name, f"{name}-0"
        self.contents = []
        sources = Path(__file__).with_name("in_pod.py"), Path(workload.__file__)
        files = {source.name: source.read_text() for source in sources}
        cluster.start_pod(APPLICATION, images.OPERATOR, ["sleep", "infinity"], files=files)

    def manifest(self, **spec):
        spec = {"image": images.KIWI, "dbInstanceNum": 3, "storage": {"size": "1Gi"}} | spec
        header = {"apiVersion": f"{GROUP}/{VERSION}", "kind": KIND}
        return json.dumps(header | {"metadata": {"name": self.name}, "spec": spec})

    def create(self, **spec):
        self.cluster.kubectl("apply", "--filename=-", stdin=self.manifest(**spec))
        self.wait_until_settled()

    def edit(self, **spec):
        patch = json.dumps({"spec": spec})
        self.cluster.kubectl("patch", "kiwistore", self.name, "--type=merge", "-p", patch)

    def status(self):
        """As of the latest edit, with the conditions by their type."""
        resource = self.cluster.get("kiwistore", self.name)
        status = resource["status"]
        assert status["observedGeneration"] == resource["metadata"]["generation"]
        return status | {condition["type"]: condition for condition in status["conditions"]}

    def wait_until(self, holds):
        @eventually
        def status():
            status = self.status()
            assert holds(status), json.dumps(status, indent=1)
            return status

        return status

    def wait_until_settled(self, instances=None):
        """And until the Service leads to it, which Kubernetes arranges a moment later."""
        status = self.wait_until(
            lambda status: (
                status["Ready"]["status"] == "True"
                and status["Reconciling"]["reason"] == "Settled"
                and status["phase"] == "Stable"
                and instances in (None, status["manifest"]["dbInstanceNum"])
            )
        )
        self.wait_until_reachable()
        return status

    def wait_until_reachable(self):
        @eventually
        def _():
            assert self.ask("PING") == {"reply": "PONG"}

    def pod(self):
        return self.cluster.get("pod", self.pod_name)

    def incarnation(self):
        """Changes if the pod is replaced, or if any container restarts."""

        @eventually  # the kubelet reports a container some time after it has started
        def identities():
            pod = self.pod()
            containers = pod["status"]["initContainerStatuses"] + pod["status"]["containerStatuses"]
            return {"pod": pod["metadata"]["uid"]} | {
                container["name"]: container["containerID"] for container in containers
            }

        return identities

    def wait_for_another_pod(self, incarnation):
        @eventually
        def _():
            assert self.pod()["metadata"]["uid"] != incarnation["pod"]

    def containers(self):
        """Their images, by name."""
        spec = self.pod()["spec"]
        return {one["name"]: one["image"] for one in spec["initContainers"] + spec["containers"]}

    def restart_container(self, name, meanwhile=lambda: None):
        before = self.incarnation()
        self.cluster.attempt("exec", self.pod_name, "-c", name, "--", "sh", "-c", "kill 1")

        @eventually
        def _():
            meanwhile()
            assert self.incarnation()[name] != before[name]

    def run(self, *command, container="sidecar"):
        return self.cluster.kubectl("exec", self.pod_name, "-c", container, "--", *command)

    def python(self, program):
        """What it prints in the sidecar's container, as JSON."""
        return json.loads(self.run("python", "-c", program))

    def live_status(self):
        volume = f"{MOUNTS['claim']}/{STORE_DIRECTORY}"
        return json.loads(self.run("kiwi-store", "status", volume, "--json"))

    def plugin(self, command, *arguments):
        return json.loads(self.cluster.kubectl("kiwi", command, self.name, *arguments, "--json"))

    def fetch(self, url):
        program = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())"
        return self.cluster.kubectl("exec", APPLICATION, "--", "python", "-c", program, url)

    def connection(self):
        secret = self.cluster.get("secret", f"{self.name}-connection")
        return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}

    def ask(self, *command, **connection):
        with self.application(**connection) as call:
            return call("ask", *command)

    def call(self, *words):
        with self.application() as call:
            return call(*words)

    def assert_intact(self):
        assert self.contents
        with self.application() as call:
            assert call("differences", self.contents) == []

    def fill(self):
        with self.under_load():
            pass

    @contextmanager
    def under_load(self):
        """Checks every key at the end, and puts what the clients saw into the dictionary."""
        with self.application() as call:
            call("start_writing", next(_seeds), self.contents)
            call("wait_for_writes", SOME_WRITES)
            seen = {}
            yield seen
            call("wait_for_writes", SOME_WRITES)
            seen |= call("stop_writing")
        self.contents = seen.pop("contents")
        assert seen["differences"] == []

    @contextmanager
    def application(self, **overrides):
        connection = self.connection() | overrides
        command = "exec", "--stdin", APPLICATION, "--", "python", "/files/in_pod.py"
        with subprocess.Popen(
            self.cluster.command("kubectl", *command),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=self.cluster.environment,
        ) as process:

            def call(*words):
                print(json.dumps(words), file=process.stdin, flush=True)
                result = process.stdout.readline()
                assert result, f"The application failed in {words[0]}: see the captured stderr."
                return json.loads(result)

            call(
                "use",
                connection["host"],
                int(connection["port"]),
                connection["password"],
                connection["url"],
                connection.get("ca.crt"),
            )
            yield call


def assert_no_errors(seen):
    assert seen["errors"] == {"lasting": [], "new": []}
    assert seen["unanswered"] == 0
