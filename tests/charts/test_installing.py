"""The operator's chart and the plain manifest, on a real API server."""

import contextlib
import dataclasses
import http.client
import re
import shlex
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from charts.generate import CHECKOUT, NAMESPACE, OPERATOR_CHART, PLAIN_MANIFEST
from kiwi_operator.manifests import cluster_objects
from kiwi_sandbox.network import usable_port
from kiwi_sandbox.processes import Daemon, python_environment, wait_for
from tests.charts.helm import Helm
from tests.support.cluster import api_server, new_namespace
from tests.support.operator import Bench, store

RELEASED_CHART = Path(__file__).with_name("kiwi-operator-0.1.0.tgz")
RELEASED_VALUES = {
    "image": {"repository": "example.com/ours", "tag": 7, "pullPolicy": "Always"},
    "imagePullSecrets": [{"name": "registry"}],
    "platformAssignsUser": True,
    "resources": {"requests": {"cpu": 0.5}, "limits": {"memory": "1Gi"}},
    "podLabels": {"a": "b"},
    "podAnnotations": {"c": "d"},
    "priorityClassName": "system-cluster-critical",
    "nodeSelector": {"disk": "ssd"},
    "affinity": {"nodeAffinity": {}},
    "tolerations": [{"key": "dedicated", "operator": "Exists"}],
}
DEFINITIONS = sorted(f"{one['kind']}/{one['metadata']['name']}" for one in cluster_objects())
CRD = "crd/kiwistores.kiwistore.io"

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


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster")) as plane:
        yield plane


@pytest.fixture
def system(plane):
    """A restricted namespace, in a cluster that has nothing of ours."""
    system = new_namespace(plane)
    system("label", "ns", system.namespace, "pod-security.kubernetes.io/enforce=restricted")
    yield system
    rights = "clusterrole/kiwi-operator", "clusterrolebinding/kiwi-operator"
    system("delete", "--ignore-not-found", *DEFINITIONS, *rights)


@pytest.fixture
def helm(system, helm_version):
    return Helm(system, helm_version)


def pod_template(system):
    return system.get("deployment", "kiwi-operator")["spec"]["template"]


def definition_uids(kubectl):
    return [one["metadata"]["uid"] for one in kubectl.get(*DEFINITIONS)["items"]]


def new_store(plane):
    served = "/apis/kiwistore.io/v1alpha1"
    wait_for(
        "the CRD to be served", lambda: plane.read(served) and plane.read(f"{served}/kiwistores")
    )
    bench = Bench(new_namespace(plane))
    bench.apply()
    return bench


def read(address, path):
    connection = http.client.HTTPConnection(address, timeout=10)
    with contextlib.closing(connection), contextlib.suppress(ConnectionError):
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status == 200 and response.read().decode()
    return None


@contextlib.contextmanager
def deployed_operator(plane, system, directory):
    """The Deployment's own command and account, on loopback. Yields a reader of its metrics."""
    pod = pod_template(system)["spec"]
    (container,) = pod["containers"]
    node = plane.network.node
    arguments, addresses = "\n".join(container["command"][1:]), {}
    for port in container["ports"]:
        addresses[port["name"]] = address = f"{node}:{usable_port(node)}"
        arguments = arguments.replace(f"0.0.0.0:{port['containerPort']}", address)
    assert "0.0.0.0" not in arguments
    token = directory / "token"
    token.write_text(system("create", "token", pod["serviceAccountName"]).strip())
    server = urlsplit(plane.server)
    env = python_environment() | {
        "KUBERNETES_SERVICE_HOST": server.hostname,
        "KUBERNETES_SERVICE_PORT": str(server.port),
    }
    program = [sys.executable, "-P", "-c", AS_IN_A_POD, token, plane.certificate]
    command, log = [*program, *arguments.splitlines()], directory / "operator.log"
    probe = container["livenessProbe"]["httpGet"]
    with Daemon(command, log=log, cwd=directory, env=env) as operator:
        wait_for(
            "the operator's probe to pass",
            lambda: operator.check_running() or read(addresses[probe["port"]], probe["path"]),
        )
        yield lambda: read(addresses["metrics"], "/metrics")
    assert not re.search("Traceback|[Ff]orbidden", log.read_text())


@pytest.mark.slow
def test_an_upgrade_from_0_1_0_updates_the_crd_and_keeps_the_values_and_the_selector(
    plane, system, helm, tmp_path
):
    helm("install", "kiwi", RELEASED_CHART, **RELEASED_VALUES)
    bench, before = new_store(plane), system.get("deployment", "kiwi-operator")["spec"]
    assert "credentialsSecretRef" not in str(system.get(CRD))

    helm("upgrade", "kiwi", OPERATOR_CHART, "--reuse-values")
    assert "credentialsSecretRef" in str(system.get(CRD))
    after = system.get("deployment", "kiwi-operator")["spec"]
    for spec in before, after:
        del spec["template"]["metadata"]["labels"]["app.kubernetes.io/version"]
        del spec["template"]["spec"]["containers"][0]["command"]
        del spec["template"]["spec"]["containers"][0]["ports"]
    before["template"]["spec"]["nodeSelector"] |= {
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
    }
    assert after == before

    with deployed_operator(plane, system, tmp_path) as metrics:
        bench.until_condition("Reconciling", "WaitingForPod")
        assert "kiwi_operator_leader 1" in metrics()
        assert system.get("lease", "kiwi-operator")["spec"]["holderIdentity"]
    pod = bench.children()["StatefulSet/orders"]["spec"]["template"]["spec"]
    assert pod["initContainers"][0]["image"] == "example.com/ours:7"
    assert "runAsUser" not in pod["securityContext"]

    # Reused values hold none of the new defaults.
    switches = "networkPolicy.enabled=true,dashboard.enabled=true,replicas=2,userRoles=true"
    helm("upgrade", "kiwi", OPERATOR_CHART, "--reuse-values", f"--set={switches}")
    assert system.get("deployment", "kiwi-operator")["spec"]["replicas"] == 2
    assert system.get("poddisruptionbudget", "kiwi-operator")
    assert system.get("networkpolicy", "kiwi-operator")
    assert system.get("configmap", "kiwi-dashboard")["metadata"]["labels"]["grafana_dashboard"]
    assert system.get("clusterrole", "kiwistore-edit")
    helm("uninstall", "kiwi")


@pytest.mark.slow
def test_an_uninstall_keeps_the_definitions_and_stores_and_a_reinstall_adopts_them(
    plane, system, helm
):
    helm("install", "kiwi", OPERATOR_CHART)
    bench, uids = new_store(plane), definition_uids(system)
    assert len(uids) == len(DEFINITIONS)
    pod = {"apiVersion": "v1", "kind": "Pod"} | pod_template(system)
    pod["metadata"]["name"] = "restricted"
    system.apply(pod)

    helm("uninstall", "kiwi")
    assert not system.get("deployment", "kiwi-operator")
    assert definition_uids(system) == uids
    helm("install", "kiwi", OPERATOR_CHART)
    helm("uninstall", "kiwi")

    elsewhere = dataclasses.replace(helm, kubectl=new_namespace(plane))
    assert "ownership" in elsewhere.refusal("install", "other", OPERATOR_CHART)
    elsewhere("install", "other", OPERATOR_CHART, "--take-ownership")
    elsewhere("upgrade", "other", OPERATOR_CHART, installDefinitions=False)
    assert definition_uids(system) == uids
    assert bench.kubectl.get("kiwistore", "orders")


def test_with_chosen_namespaces_it_works_there_and_has_no_rights_elsewhere(
    plane, system, helm, tmp_path
):
    helm("install", "kiwi", OPERATOR_CHART)
    first, second, unwatched = (new_store(plane) for _ in range(3))
    chosen = [bench.kubectl.namespace for bench in (first, second)]
    helm("upgrade", "kiwi", OPERATOR_CHART, watchNamespaces=chosen, rollSidecars=True)
    assert not system.get("clusterrole/kiwi-operator", "clusterrolebinding/kiwi-operator")

    with deployed_operator(plane, system, tmp_path):
        first.until_condition("Reconciling", "WaitingForPod")
        second.until_condition("Reconciling", "WaitingForPod")
    assert not unwatched.status()
    account = f"--as=system:serviceaccount:{system.namespace}:kiwi-operator"
    assert first.kubectl("auth", "can-i", "get", "secrets", account) == "yes\n"
    for kubectl in unwatched.kubectl, system:
        assert kubectl.attempt("auth", "can-i", "get", "secrets", account).stdout == "no\n"


def lift_the_guard(kubectl):
    manual = (CHECKOUT / "docs" / "install.md").read_text()
    (words,) = re.findall(r"^kubectl patch -f deploy/kiwi-operator.yaml (.*)", manual, re.MULTILINE)
    kubectl.attempt("patch", f"--filename={PLAIN_MANIFEST}", *shlex.split(words))


@pytest.fixture
def manifest(plane, system):
    yield f"--filename={PLAIN_MANIFEST}"
    lift_the_guard(plane.kubectl)


@pytest.mark.slow
def test_deleting_the_plain_manifest_keeps_the_stores_and_their_protection(plane, manifest):
    kubectl = plane.kubectl

    def is_guarded():
        return "first remove" in kubectl.attempt("delete", CRD, "--dry-run=server").stderr

    kubectl("apply", manifest)
    bench, uids = new_store(plane), definition_uids(kubectl)
    bench.kubectl.apply(store())  # with its default protection
    wait_for("the guard to come into force", is_guarded)
    for _ in range(2):  # as people do after an error
        assert kubectl.attempt("delete", manifest).stderr.count("first remove its label") == 2
        time.sleep(1.5)  # the API server reloads its policies each second
    assert not kubectl.get("deployment/kiwi-operator", f"--namespace={NAMESPACE}")
    assert kubectl.get("namespace", NAMESPACE)["status"]["phase"] == "Active"
    assert "deletionProtection" in bench.kubectl.attempt("delete", "kiwistore", "orders").stderr
    kubectl("apply", manifest)
    assert definition_uids(kubectl) == uids
    assert "deletionTimestamp" not in bench.kubectl.get("kiwistore", "orders")["metadata"]

    lift_the_guard(kubectl)
    assert not is_guarded()
    kubectl("apply", manifest)
    assert not any("deletionTimestamp" in one["metadata"] for one in kubectl.get(manifest)["items"])
    wait_for("the guard to come into force again", is_guarded)


@pytest.mark.slow
def test_the_plain_manifest_applies_either_way_and_helm_can_take_it_over(plane, helm, manifest):
    kubectl = plane.kubectl
    kubectl("apply", manifest)
    bench, uids = new_store(plane), definition_uids(kubectl)
    kubectl("apply", "--server-side", "--force-conflicts", manifest)

    system = dataclasses.replace(kubectl, namespace=NAMESPACE)
    kubectl("delete", manifest, "--selector=app.kubernetes.io/name=kiwi-operator")
    assert not system.get("deployment/kiwi-operator", "clusterrole/kiwi-operator")
    kubectl("apply", manifest)

    helm = dataclasses.replace(helm, kubectl=system)
    conflicts = ["--force-conflicts"] if "4." in helm.version else []
    image = {"repository": "example.com/ours"}
    helm("install", "kiwi-operator", OPERATOR_CHART, "--take-ownership", *conflicts, image=image)
    assert pod_template(system)["spec"]["containers"][0]["image"].startswith("example.com/ours:")
    helm("uninstall", "kiwi-operator")
    assert definition_uids(kubectl) == uids
    assert bench.kubectl.get("kiwistore", "orders")
