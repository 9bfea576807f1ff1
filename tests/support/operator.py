"""The real operator on a real API server, with the test playing kubelet and sidecar."""

import base64
import copy
import json
import re
import sys
import threading
import urllib.request
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from uuid import uuid4

import psutil
from prometheus_client.parser import text_string_to_metric_families

from kiwi_model.protocol import CAPABILITIES, Declaration, Intent, Progress, Report, ReshardReport
from kiwi_model.refusal import Finding
from kiwi_model.reshard.request import Origin, ReshardRequest
from kiwi_model.state import Outcome, Phase, Plan
from kiwi_model.topology.model import Topology
from kiwi_model.topology.placement import Placement
from kiwi_operator.cli import VERSION
from kiwi_operator.manifests import lease_rules, operator_rules
from kiwi_sandbox.network import usable_port
from kiwi_sandbox.processes import Daemon, python_environment, wait_for
from tests.support.releases import RECORDED

CHECKOUT = Path(__file__).parents[2]
OPERATOR = Path(sys.executable).with_name("kiwi-operator")
NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
RELEASE = {"version": VERSION, "capabilities": CAPABILITIES}
MISMATCH = Finding(
    reason="TopologyMismatch", expected="5 instances", found="3", next_step="Correct the spec."
)


def store(name="orders", **fields):
    spec = {"image": "kiwi:1", "dbInstanceNum": 3, "storage": {"size": "1Gi"}}
    return {
        "apiVersion": "kiwistore.io/v1alpha1",
        "kind": "KiwiStore",
        "metadata": {"name": name},
        "spec": spec | fields,
    }


def plain(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


def claim(name, **fields):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return plain("PersistentVolumeClaim", name, spec=spec | fields)


def topology(count):
    return Topology(db_instance_num=count)


def request(count, origin=Origin.SPEC, **terms):
    return ReshardRequest(target=topology(count), origin=origin, **terms)


def plan(source, target):
    return Plan(
        source=topology(source),
        target=topology(target),
        digest="d1gest",
        moving_slots=49152,
        moving_bytes=750,
        copied_bytes=1000,
        disk_bytes_needed=2000,
        memory_bytes_needed=3000,
        estimated_seconds=1.0,
        behaviour_changes=(),
    )


def running(wanted, *, committed=False, **progress):
    return ReshardReport(
        request=wanted,
        plan=plan(3, wanted.target.db_instance_num),
        committed=committed,
        progress=Progress(**progress),
    )


def ended(wanted, result, **fields):
    return Outcome(
        request=wanted,
        plan=plan(3, wanted.target.db_instance_num),
        result=result,
        started_at=NOON,
        ended_at=NOON,
        **fields,
    )


def on_disk(count):
    """The fields of a Report that describe a volume."""
    manifest = Placement.generate(topology(count), slot_map_version=1).manifest
    return {"topology": topology(count), "manifest": manifest}


def report(count=3, **fields):
    usual = {"phase": Phase.STABLE, "serving": True, "store_id": uuid4(), "epoch": 1}
    return Report(**usual | on_disk(count) | RELEASE | fields)


def account_kubeconfig(plane, path, *, account, namespace="default"):
    token = plane.kubectl("create", "token", account, f"--namespace={namespace}").strip()
    plane.write_kubeconfig(path, token=token)
    return path


def operator_kubeconfig(plane, path, *, namespaces=()):
    """With no more rights than the chart gives: in those namespaces, or else everywhere."""
    account = {"name": f"operator-{uuid4()}", "namespace": "default"}

    def grant(kind, rules, **scope):
        metadata = {"name": account["name"], **scope}
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": metadata}
        binding = {
            "roleRef": {"kind": kind, "name": account["name"]},
            "subjects": [{"kind": "ServiceAccount", **account}],
        }
        return role | {"kind": kind, "rules": rules}, role | {"kind": f"{kind}Binding"} | binding

    grants = [grant("Role", operator_rules(), namespace=one) for one in namespaces]
    plane.kubectl.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account},
        *grant("Role", lease_rules(), namespace="default"),
        *(one for pair in grants or [grant("ClusterRole", operator_rules())] for one in pair),
    )
    return account_kubeconfig(plane, path, account=account["name"])


def start_operator(kubeconfig, log, *options):
    env = python_environment() | {"KUBECONFIG": str(kubeconfig)}
    return Daemon([OPERATOR, "run", *options], log=log, cwd=log.parent, env=env)


def process_of(operator):
    """For signals."""
    (process,) = (
        child
        for child in psutil.Process().children(recursive=True)
        if child.parent() != psutil.Process()
        and str(operator.log) in (file.path for file in child.open_files())
    )
    return process


class Metrics:
    """An operator's, by name without the prefix. None for a series that is not there."""

    def __init__(self):
        self._url = f"http://127.0.0.1:{usable_port('127.0.0.1')}/metrics"
        self.option = f"--metrics-url={self._url}"

    def __call__(self, name, **labels):
        found = (
            sample.value
            for family in text_string_to_metric_families(fetch(self._url))
            for sample in family.samples
            if sample.name == f"kiwi_operator_{name}" and labels.items() <= sample.labels.items()
        )
        return next(found, None)


def fetch(url):
    """Empty while nothing listens there, or if the answer is an error."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            return response.read().decode()
    except OSError:
        return ""


def write_count(plane):
    """Requests, and not changed versions: an apply that changes nothing still costs one."""
    resources = "kiwistores|configmaps|secrets|services|statefulsets|persistentvolumeclaims|events"
    counter = (
        rf'^apiserver_request_total{{.*resource="({resources})".*'
        r'verb="(?:APPLY|PATCH|POST|PUT|DELETE)".*} (\d+)$'
    )
    counts = re.findall(counter, plane.kubectl("get", "--raw=/metrics"), re.MULTILINE)
    return sum(int(count) for _, count in counts)


class ScriptedSidecar(ThreadingHTTPServer):
    """Answers with the Report that the test has set, and keeps what it is sent."""

    def __init__(self, token):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.token = token
        self.report = Report(phase=None, **RELEASE)
        self.recorded = None  # another release's report as JSON, to answer with instead
        self.declarations, self.intents, self.polls = [], [], 0
        self.refusal_of_intents = None
        self.answering = threading.Event()
        self.answering.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def set(self, **fields):
        self.report = self.report.model_copy(update=fields)

    def close(self):
        self.answering.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.polls += 1
        self.server.answering.wait()
        self._reply(200, self._report())

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/v1/declaration":
            self.server.declarations.append(Declaration.model_validate_json(body))
        else:
            self.server.intents.append(Intent.model_validate_json(body))
            if self.server.refusal_of_intents:
                return self._reply(409, dict(self.server.refusal_of_intents))
        return self._reply(200, self._report())

    def _report(self):
        report = self.server.recorded or self.server.report.model_dump(mode="json")
        if not self.server.declarations:
            return report
        sent = self.server.declarations[-1].model_dump(mode="json")
        known = sent if "capabilities" in report else RECORDED["reports"]["stable"]["declaration"]
        return report | {"declaration": {name: sent[name] for name in known}}

    def _reply(self, status, message):
        is_allowed = self.headers["Authorization"] == f"Bearer {self.server.token}"
        self.send_response(status if is_allowed else 401)
        self.end_headers()
        self.wfile.write(json.dumps(message).encode() if is_allowed else b"")

    def log_message(self, *_):
        pass


class Bench:
    """One store named orders, in a namespace of its own."""

    def __init__(self, kubectl, plane=None):
        self.kubectl = kubectl
        self._plane = plane
        self.sidecar = None
        self._nudges = 0

    def apply(self, **fields):
        self.kubectl.apply(store(deletionProtection=False, **fields))

    def get(self, group, plural, name):
        """Given the plane, this costs far less than kubectl."""
        if self._plane is None:
            return self.kubectl.get(plural, name)
        return self._plane.read(f"/{group}/namespaces/{self.kubectl.namespace}/{plural}/{name}")

    def stateful_set(self):
        return self.get("apis/apps/v1", "statefulsets", "orders")

    def template(self):
        return self.stateful_set()["spec"]["template"]["spec"]

    def put_secret(self, name, values):
        self.kubectl.apply(plain("Secret", name, stringData=values))

    def status(self):
        """Empty until the operator has seen the present spec."""
        body = self.get("apis/kiwistore.io/v1alpha1", "kiwistores", "orders")
        is_seen = body["status"]["observedGeneration"] == body["metadata"]["generation"]
        return body["status"] if is_seen else {}

    def until(self, what, look):
        return wait_for(what, look, timeout_seconds=40)

    def until_condition(self, kind, reason):
        """Returns the status, with its conditions keyed by type."""

        def look():
            status = self.status()
            conditions = {one["type"]: one for one in status.get("conditions", ())}
            return conditions.get(kind, {}).get("reason") == reason and status | conditions

        return self.until(f"{kind} to have reason {reason}", look)

    def children(self):
        kinds = "persistentvolumeclaims,configmaps,secrets,services,statefulsets"
        found = self.kubectl.get(kinds, "--selector=kiwistore.io/store=orders").get("items", ())
        return {f"{item['kind']}/{item['metadata']['name']}": item for item in found}

    def secret(self, name):
        data = self.get("api/v1", "secrets", name)["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def events(self):
        ours = "--field-selector=involvedObject.kind=KiwiStore"
        found = self.kubectl.get("events", ours, "--sort-by=.metadata.resourceVersion")
        return found.get("items", [])

    def patch(self, kind, name, change, *options):
        self.kubectl("patch", kind, name, "--type=merge", f"--patch={json.dumps(change)}", *options)

    def set_status(self, kind, name, **status):
        self.patch(kind, name, {"status": status}, "--subresource=status")

    def add_event(self, kind, name, reason, message, kind_of_event="Warning"):
        """As a controller or a kubelet would."""
        metadata = self.kubectl.get(kind, name)["metadata"]
        subject = {"kind": kind} | {key: metadata[key] for key in ("namespace", "name", "uid")}
        said = {"type": kind_of_event, "reason": reason, "message": message}
        now = datetime.now(UTC).isoformat(timespec="seconds")
        event = plain("Event", str(uuid4()), involvedObject=subject, lastTimestamp=now, **said)
        self.kubectl.apply(event)

    def container(self, name):
        pod = self.template()
        return next(one for one in pod["initContainers"] + pod["containers"] if one["name"] == name)

    def mounted(self):
        data = self.get("api/v1", "configmaps", "orders-declaration")["data"]
        return json.loads(data["declaration.json"])

    def delete_pod(self):
        self.kubectl("delete", "pod", "orders-0")
        self.sidecar.close()
        self.sidecar = None

    def start_pod(self, recorded=None, node=None, **fields):
        """As the StatefulSet's controller and a kubelet would. Fields go into the Report."""
        owner = self.until("the StatefulSet", self.stateful_set)
        self.sidecar = ScriptedSidecar(self.secret("orders-token")["token"])
        self.sidecar.set(**fields)
        self.sidecar.recorded = recorded
        pod = {"apiVersion": "v1", "kind": "Pod"} | copy.deepcopy(owner["spec"]["template"])
        reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "orders"}
        pod["metadata"]["name"] = "orders-0"
        pod["metadata"]["labels"]["controller-revision-hash"] = "first"
        pod["metadata"]["ownerReferences"] = [
            reference | {"uid": owner["metadata"]["uid"], "controller": True}
        ]
        pod["spec"]["initContainers"][0]["ports"][0]["containerPort"] = self.sidecar.server_port
        pod["spec"]["nodeName"] = node
        self.kubectl.apply(pod)
        rollout = {"observedGeneration": owner["metadata"]["generation"], "updateRevision": "first"}
        self.patch("statefulset", "orders", {"status": rollout}, "--subresource=status")
        ready = {"podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}
        self.patch("pod", "orders-0", {"status": ready}, "--subresource=status")

    def finish_rollout(self):
        """As if the pod had been replaced by one with the present template."""
        seen = {"observedGeneration": self.stateful_set()["metadata"]["generation"]}
        self.patch("statefulset", "orders", {"status": seen}, "--subresource=status")

    def serve(self, node=None, **fields):
        self.apply(**fields)
        self.start_pod(node=node, **dict(report()))
        return self.until_condition("Reconciling", "Settled")

    def full_pass(self):
        """Returns once a pass has both begun and ended. Only the pod is written to."""
        for _ in range(2):
            polls = self.sidecar.polls
            self._nudges += 1
            self.patch("pod", "orders-0", {"metadata": {"annotations": {"n": str(self._nudges)}}})
            self.until("a poll", lambda polls=polls: self.sidecar.polls > polls)

    def close(self):
        self.kubectl("delete", "kiwistores", "--all", "--wait=false")
        if self.sidecar:
            self.sidecar.close()
