"""The operator behind a proxy that fails some of its requests to a real API server."""

import contextlib
import http.client
import json
import re
import ssl
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from kiwi_sandbox.network import usable_port
from tests.support.operator import process_of, start_operator

pytestmark = pytest.mark.slow
IN_STREAM = "a 500 inside a watch that is already open"


class Proxy(ThreadingHTTPServer):
    def __init__(self, plane):
        super().__init__(("127.0.0.1", 0), Relay)
        self.plane, self.faults, self.requests = plane, {}, []

    def fail(self, pattern, *statuses):
        """The next requests that match get these, one each."""
        self.faults[pattern] = list(statuses)

    def times_of(self, pattern):
        return [at for at, line in self.requests if re.search(pattern, line)]

    def handle_error(self, *_):
        """The operator's watches end with it."""


class Relay(BaseHTTPRequestHandler):
    def relay(self):
        proxy, line = self.server, f"{self.command} {self.path}"
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append((time.monotonic(), line))
        for pattern, statuses in list(proxy.faults.items()):
            if statuses and re.search(pattern, line):
                return self.fail(statuses.pop(0))
        trust = ssl.create_default_context(cafile=proxy.plane.certificate)
        address = proxy.plane.server.removeprefix("https://")
        with contextlib.closing(http.client.HTTPSConnection(address, context=trust)) as server:
            headers = {
                name: self.headers.get(name, "") for name in ("Content-Type", "Authorization")
            }
            server.request(self.command, self.path, body or None, headers)
            response = server.getresponse()
            self.begin(response.status)
            while chunk := response.read1():
                self.wfile.write(chunk)
        return None

    do_GET = do_POST = do_PATCH = relay

    def begin(self, status):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        if status == 429:
            self.send_header("Retry-After", "2")
        self.end_headers()

    def fail(self, status):
        reply = {"kind": "Status", "code": status, "message": "etcdserver: leader changed"}
        if status == IN_STREAM:
            status, reply = 200, {"type": "ERROR", "object": reply | {"code": 500}}
        self.begin(status)
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(plane):
    with Proxy(plane) as proxy:
        proxy.daemon_threads, proxy.block_on_close = True, False
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        yield proxy
        proxy.shutdown()


@pytest.fixture
def proxied(proxy, kubeconfig, tmp_path):
    """A kubeconfig."""
    config = yaml.safe_load(kubeconfig.read_text())
    config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{proxy.server_port}"}
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    return tmp_path / "kubeconfig"


@pytest.fixture
def bench(proxy, proxied, new_bench, tmp_path):
    """Its operator has met a fault in its first list, and two in the watch of the stores."""
    bench = new_bench()
    proxy.fail("GET .*/secrets", 401)
    proxy.fail("GET .*/kiwistores.*watch", 401, 500)
    scope = f"--namespace={bench.kubectl.namespace}"
    with start_operator(proxied, tmp_path / "log", scope) as operator:
        yield bench
        operator.check_running()
    assert not any(proxy.faults.values())


def test_passing_faults_are_retried_when_the_server_says_and_blame_nobody(bench, proxy):
    proxy.fail("PATCH .*/statefulsets", 500, 401)
    proxy.fail("POST .*/persistentvolumeclaims", 429)
    proxy.fail("POST .*/events", 500)
    bench.serve()
    first, second = proxy.times_of("POST .*/persistentvolumeclaims")
    assert second - first >= 2
    assert [event["reason"] for event in bench.until("an Event", bench.events)] == ["Serving"]


def test_an_error_inside_the_watch_of_stores_does_not_end_the_operator(
    proxy, proxied, new_bench, tmp_path
):
    bench, watch = new_bench(), "GET .*/kiwistores.*watch"
    health = f"http://127.0.0.1:{usable_port('127.0.0.1')}/healthz"
    proxy.fail(watch, IN_STREAM)
    options = f"--namespace={bench.kubectl.namespace}", f"--health-url={health}"
    with start_operator(proxied, tmp_path / "log", *options) as operator:
        bench.until("the next watch", lambda: proxy.times_of(watch)[1:])
        bench.serve()
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(health) as reply:
            assert reply.status == 200
        process = process_of(operator)
        process.terminate()
        process.wait(10)
    assert "The watch of stores failed" in (tmp_path / "log").read_text()


def test_a_lasting_fault_is_a_wait_and_carries_no_verdict_on_to_the_next_spec(bench, proxy):
    bench.serve()
    bench.apply(priorityClassName="absent")
    judged = bench.until_condition("Stalled", "PodRefused")["observedGeneration"]

    def conditions():
        status = bench.kubectl.get("kiwistore", "orders")["status"]
        found = {one["type"]: one for one in status["conditions"]}
        return found["Reconciling"]["reason"] == "ApiUnavailable" and status | found

    proxy.fail("PATCH .*/statefulsets", *[500] * 1000)
    bench.apply(image="kiwi:2")
    status = bench.until("the wait", conditions)
    assert "etcdserver: leader changed" in status["Reconciling"]["message"]
    assert (status["observedGeneration"], status["Stalled"]["status"]) == (judged, "Unknown")

    proxy.fail("POST .*/pods", *[500] * 1000)
    proxy.fail("PATCH .*/statefulsets")
    bench.apply(image="kiwi:3", config={"timeout": 5})
    bench.until_condition("Reconciling", "ApiUnavailable")
    assert bench.sidecar.declarations[-1].config["timeout"] == "5"
    assert bench.container("kiwi")["image"] != "kiwi:3"
    proxy.fail("POST .*/pods")
    bench.until_condition("Reconciling", "UpdatingPod")
