"""A store from Helm, in a namespace that enforces the restricted level, as an arbitrary user."""

import json
import os

import pytest
from prometheus_client.parser import text_string_to_metric_families

from kiwi_operator.children.names import MOUNTS
from tests.kubelet import images
from tests.kubelet.cluster import eventually
from tests.kubelet.marks import E2E
from tests.kubelet.release import CHECKOUT

pytestmark = E2E

# As OpenShift assigns them: a user that no image knows, in the root group.
USER = 1000680000

# Every process of the container. PSS divides a shared page among its users, so the second figure
# counts mapped files in full, as on a node where nothing else uses the image.
MEMORY = """
import os, psutil
pss, anonymous, files = 0, 0, {}
for process in psutil.process_iter():
    if process.pid != os.getpid():
        for part in process.memory_maps():
            pss += part.pss
            anonymous += part.anonymous
            files[part.path] = max(files.get(part.path, 0), part.rss - part.anonymous)
print([pss / 2**20, (anonymous + sum(files.values())) / 2**20])
"""


@pytest.fixture(scope="module")
def store(operator, new_store):
    store = new_store("running")
    values = {
        "image": images.KIWI,
        "dbInstanceNum": 3,
        "storage": {"size": "1Gi"},
        "podSecurityContext": {"runAsUser": USER, "runAsGroup": 0, "fsGroup": USER},
    }
    options = [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]
    store.cluster.helm("install", store.name, CHECKOUT / "charts" / "kiwi-store", *options)
    store.wait_until_settled()
    store.fill()
    return store


def test_the_namespace_turns_away_a_pod_that_is_not_restricted(store):
    result = store.cluster.attempt("run", "plain", f"--image={images.KIWI}", "--dry-run=server")
    assert 'violates PodSecurity "restricted' in result.stderr


def test_the_service_serves_only_those_with_the_password(store):
    store.assert_intact()
    assert store.ask("GET", "key", password=None) == {"error": "AuthenticationError"}
    assert "error" in store.ask("GET", "key", password="wrong")


@pytest.mark.parametrize("container", ["sidecar", "kiwi", "router"])
def test_it_runs_as_an_unknown_user_on_a_read_only_root(store, container):
    assert store.run("id", "-u", container=container).strip() == str(USER)
    mounts = map(str.split, store.run("cat", "/proc/mounts", container=container).splitlines())
    assert [options.split(",")[0] for _, path, _, options, *_ in mounts if path == "/"] == ["ro"]


@pytest.mark.skipif("E2E_KUBECONFIG" in os.environ, reason="these volumes may have no lost+found")
def test_a_new_disk_with_lost_and_found_counts_as_empty(store):
    assert store.run("ls", MOUNTS["claim"]).split() == ["kiwistore", "lost+found"]


def test_an_idle_sidecar_is_small(store, note):
    pss, alone = store.python(MEMORY)
    note(f"An idle sidecar takes {pss:.1f} MiB of PSS, and {alone:.1f} MiB if it shares no file")
    assert 10 < pss < 60


def test_the_row_loops_come_from_the_image(store):
    log = store.run("env", "NUMBA_DEBUG_CACHE=1", "kiwi-store", "precompile")
    assert "data loaded from '/opt/kiwi-operator/" in log
    assert "saved" not in log


def test_all_bytecode_comes_from_the_image(store):
    imports = "import kiwi_operator.controller.runtime, kiwi_sidecar.control.pod, boto3"
    log = store.run("sh", "-c", f"python -v -c '{imports}' 2>&1").splitlines()
    origins = [line.split()[-1].strip("'") for line in log if line.startswith("# code object from")]
    assert origins
    assert [origin for origin in origins if not origin.endswith(".pyc")] == []


def test_an_edit_of_the_count_is_refused_even_by_force(store):
    before = store.incarnation()
    for force in ([], ["--force"]):
        edited = store.manifest(dbInstanceNum=4)
        result = store.cluster.attempt("apply", *force, "--filename=-", stdin=edited)
        assert result.returncode != 0
        assert "spec.reshard" in result.stderr
    assert store.wait_until_settled()["manifest"]["dbInstanceNum"] == 3
    assert store.incarnation() == before
    store.assert_intact()


def test_another_pod_can_scrape_the_store_and_the_operator(store, operator):
    def scrape(pod):
        containers = pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
        ports = [port for container in containers for port in container.get("ports", ())]
        (port,) = (port["containerPort"] for port in ports if port["name"] == "metrics")
        text = store.fetch(f"http://{pod['status']['podIP']}:{port}/metrics")
        assert store.connection()["password"] not in text
        families = text_string_to_metric_families(text)
        return {
            (sample.name, *sorted(sample.labels.values())): sample.value
            for family in families
            for sample in family.samples
        }

    @eventually
    def _():
        samples = scrape(store.pod())
        assert samples["kiwistore_serving",] == 1
        assert samples["kiwistore_instances",] == 3
        assert samples["kiwistore_memory_bytes", "engine"] > 2**20
        samples = scrape(*operator.pods())
        assert samples["kiwi_operator_store_ready", store.cluster.namespace, store.name] == 1
