"""A pod's three containers as local processes, and the operator's end of the API."""

import json
import os
import shutil
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import closing

import psutil
import redis
from prometheus_client.parser import text_string_to_metric_families

from kiwi_model.launcher import launcher_script
from kiwi_model.protocol import Report
from kiwi_sandbox.readback import Client
from kiwi_sandbox.tools import find_engine
from kiwi_sidecar.control.control_socket import pod_router_name
from kiwi_sidecar.volume.store import read_state
from tests.support.engines import HOST, free_port
from tests.support.serving import RunDirectory, is_listening, kill, wait_until
from tests.support.volumes import KIWI_STORE

PASSWORD = "open sesame=1"
TOKEN = "a-token"

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def ask(address, *command, password=None):
    with closing(Client(address, password=password)) as client:
        return client.ask(*command)


def write_program(path, body):
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def start_launcher(run_dir, programs, shell=("sh",), log=subprocess.DEVNULL):
    return subprocess.Popen(
        [*shell, "-c", launcher_script(), "launcher", run_dir],
        env={**os.environ, "PATH": f"{programs}:{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )


def kill_container(init):
    if init.poll() is None:
        descendants = psutil.Process(init.pid).children(recursive=True)
        init.kill()
        init.wait()
        for process in descendants:
            kill(process.pid)


def reasons(report):
    return [warning.reason for warning in report.warnings]


def metrics_page(port):
    with _direct.open(f"http://{HOST}:{port}/metrics", timeout=60) as response:
        return response.read().decode()


def scrape(port):
    """By name without `kiwistore_`, followed by the values of any labels: `phase Stable`."""
    return {
        " ".join([sample.name.removeprefix("kiwistore_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(metrics_page(port))
        for sample in family.samples
    }


def await_metrics(port, condition):
    def look():
        time.sleep(0.2)
        return is_listening((HOST, port)) and condition(found := scrape(port)) and found

    return wait_until(look, lambda: f"other metrics than {scrape(port)}")


def intent(epoch, count, routing="Kiwi", **terms):
    target = {"db_instance_num": count, "routing": routing}
    return {"epoch": epoch, "request": {"target": target, "origin": "Spec", **terms}}


def declaration(count, routing="Kiwi", **fields):
    return {"topology": {"db_instance_num": count, "routing": routing}, **fields}


class Pod:
    def __init__(self, folder):
        self.folder = folder
        self.claim = folder / "claim"
        self.volume = self.claim / "kiwistore"
        self.run = RunDirectory(folder / "run dir", pod_router_name)
        self.address = (HOST, free_port())
        self.api_port = free_port()
        self.metrics_port = free_port()
        self.env = os.environ | {"KIWISTORE_METRICS_PORT": str(self.metrics_port)}
        self.routing = "Kiwi"
        self.token = TOKEN
        self.router_wrapper = []
        self.sidecar = self.launcher = self.router = None
        self.claim.mkdir()
        self.run.path.mkdir()
        self._log = (folder / "log").open("ab")
        self.mount("token", f"{TOKEN}\n")
        self.mount("password", f"{PASSWORD}\r\n")
        self.use_engine()

    def close(self):
        if self.sidecar:
            self.kill_sidecar_container()
        if self.router:
            self.kill_router_container()
        self.run.kill_all()
        if self.launcher:
            self.launcher.kill()
            self.launcher.wait()
        self._log.close()
        print(self.output)

    @property
    def output(self):
        return (self.folder / "log").read_text(errors="replace")

    @property
    def store_id(self):
        return str(read_state(self.volume).store_id)

    @property
    def control_process(self):
        (child,) = psutil.Process(self.sidecar.pid).children()
        return child

    @property
    def router_process(self):
        return psutil.Process(self.router.pid).children(recursive=True)[-1]

    def mount(self, name, text):
        """Swaps a link, as the kubelet does."""
        target = self.folder / f"{name}-{os.urandom(4).hex()}"
        target.write_bytes(text.encode())
        (self.folder / "link").symlink_to(target)
        (self.folder / "link").replace(self.folder / name)

    def use_engine(self, prelude=""):
        """`prelude` is shell code, with the config's path in $2."""
        write_program(self.folder / "bin" / "kiwi", f'{prelude}\nexec "{find_engine().path}" "$@"')

    def start(self, mounted, *options):
        self.mount("declaration", json.dumps(mounted))
        self.start_launcher()
        self.start_router()
        self.start_sidecar(*options)

    def start_with_store(self, store, *options, **fields):
        """Starts on a copy of a store of 3 instances, with no operator."""
        shutil.copytree(store, self.volume)
        self.routing = read_state(self.volume).topology.routing
        self.start(self.declaration(**fields), *options)

    def start_launcher(self):
        self.launcher = start_launcher(self.run.path, self.folder / "bin", log=self._log)

    def start_router(self):
        words = [f"--run-dir={self.run.path}", f"--bind={HOST}", f"--port={self.address[1]}"]
        self.router = subprocess.Popen(
            [*self.router_wrapper, *KIWI_STORE, "router", *words],
            stdout=self._log,
            stderr=self._log,
            env=self.env,
        )

    def start_sidecar(self, *options):
        values = {
            "--claim": self.claim,
            "--run-dir": self.run.path,
            "--declaration": self.folder / "declaration",
            "--token-file": self.folder / "token",
            "--password-file": self.folder / "password",
            "--bind": HOST,
            "--port": self.address[1],
            "--api-port": self.api_port,
        }
        words = [f"{name}={value}" for name, value in values.items()]
        self.sidecar = subprocess.Popen(
            [*KIWI_STORE, "sidecar", *words, *options],
            stdout=self._log,
            stderr=self._log,
            env=self.env,
        )
        self.await_report(lambda report: True)

    def kill_sidecar_container(self):
        kill_container(self.sidecar)

    def kill_router_container(self):
        kill_container(self.router)

    def declaration(self, count=3, **fields):
        return declaration(count, self.routing, store_id=self.store_id) | fields

    def call(self, method, path, body=None, token=TOKEN):
        request = urllib.request.Request(
            f"http://{HOST}:{self.api_port}/v1/{path}",
            method=method,
            data=None if body is None else json.dumps(body).encode(),
            headers={} if token is None else {"Authorization": f"Bearer {token}"},
        )
        try:
            with _direct.open(request, timeout=60) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def put(self, path, body):
        status, content = self.call("PUT", path, body)
        assert status == 200, content
        return Report.model_validate_json(content)

    def declare(self, count=3, **fields):
        return self.put("declaration", self.declaration(count, **fields))

    def report(self):
        try:
            return Report.model_validate_json(self.call("GET", "report", token=self.token)[1])
        except OSError:
            return None

    def await_report(self, condition):
        return wait_until(
            lambda: (report := self.report()) and condition(report) and report,
            lambda: f"a report, after {self.report()}",
        )

    def await_serving(self, *, other_than=None):
        """Returns the engine's process id."""
        wait_until(lambda: self.run.engine_pid not in (None, other_than), "a new engine")
        self.await_report(lambda r: r.serving and r.phase and is_listening(self.address))
        return self.run.engine_pid

    def await_refusal(self, reason):
        return self.await_report(lambda r: r.refusal and r.refusal.reason == reason)

    def await_warning(self, reason):
        return self.await_report(lambda report: reason in reasons(report))

    def await_metrics(self, condition):
        return await_metrics(self.metrics_port, condition)

    def ask(self, *command, password=PASSWORD):
        return ask(self.address, *command, password=password)

    def accepts(self, password):
        try:
            return self.ask("GET", "absent", password=password) is None
        except redis.AuthenticationError:
            return False
