"""A watch can stay open and deliver nothing, as it does behind a broken load balancer."""

import http.client
import json
import sys
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kiwi_sandbox.network import usable_port
from kiwi_sandbox.processes import Daemon, python_environment, wait_for

HASTY_OPERATOR = """
from kiwi_operator import cli
from kiwi_operator.controller import runtime
runtime.RESYNC_SECONDS = 0.5
cli.main()
"""


@contextmanager
def proxy_with_dead_watches(plane):
    """Passes on other reads. Yields its URL, and the paths that are being watched."""
    closed, watched = threading.Event(), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            if "watch=true" in self.path:
                watched.append(self.path)
                closed.wait()
            else:
                self.wfile.write(json.dumps(plane.read(self.path)).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((plane.network.node, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{plane.network.node}:{server.server_port}", watched
        finally:
            closed.set()
            server.shutdown()


def probe(host, port):
    with closing(http.client.HTTPConnection(host, port, timeout=30)) as connection:
        with suppress(ConnectionError):
            connection.request("GET", "/healthz")
            return connection.getresponse().status
        return None


@pytest.mark.slow
def test_the_liveness_probe_fails_once_a_watch_has_missed_a_change(running, unapplied, tmp_path):
    host = running.plane.network.node
    port = usable_port(host)
    with proxy_with_dead_watches(running.plane) as (url, watched):
        kubeconfig = {
            "clusters": [{"name": "it", "cluster": {"server": url}}],
            "users": [{"name": "it", "user": {"token": "unused"}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        command = [
            *(sys.executable, "-P", "-c", HASTY_OPERATOR, "run", "--kubeconfig=kubeconfig"),
            f"--namespace={unapplied.kubectl.namespace}",
            f"--health-url=http://{host}:{port}/healthz",
        ]
        log = tmp_path / "operator.log"
        with Daemon(command, log=log, cwd=tmp_path, env=python_environment()) as operator:
            wait_for(
                "the watch of stores",
                lambda: operator.check_running() or any("/kiwistores" in one for one in watched),
            )
            assert wait_for("the probe to answer", lambda: probe(host, port)) == 200

            unapplied.apply(dbInstanceNum=1, paused=True)
            wait_for("the probe to fail", lambda: probe(host, port) == 500, timeout_seconds=60)
