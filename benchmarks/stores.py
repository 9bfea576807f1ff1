"""Times the operator with many stores, on a real API server and with simulated sidecars.

python -m benchmarks.stores [--stores 1000] [--edits 20]

This program plays the StatefulSet controller, the kubelet and every sidecar. The operator is the
real command, with its Lease and its metrics on, and shares the machine with the API server.
"""

import asyncio
import contextlib
import copy
import json
import re
import socket
import ssl
import statistics
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from uuid import uuid4

import aiohttp
import click
import psutil
from aiohttp import web

from kiwi_model.protocol import CAPABILITIES, Declaration, InstanceReport, Report
from kiwi_model.state import Phase
from kiwi_model.topology.model import Topology
from kiwi_model.topology.placement import Placement
from kiwi_operator.children.objects import secret_value
from kiwi_operator.cli import VERSION
from kiwi_operator.kube import kinds
from kiwi_operator.kube.cache import Key, key_of
from kiwi_operator.manifests import cluster_objects
from kiwi_operator.resource.base import Json
from kiwi_sandbox.control_plane import ControlPlane, control_plane
from kiwi_sandbox.network import usable_port
from kiwi_sandbox.processes import python_environment
from kiwi_sandbox.sandbox import scripts_directory

NAMESPACES = 10
AT_ONCE = 8
QUIET_SECONDS = 30  # every store is polled twice in this time
TOPOLOGY = Topology(db_instance_num=3)
SERVING = Report(
    capabilities=CAPABILITIES,
    phase=Phase.STABLE,
    serving=True,
    epoch=1,
    topology=TOPOLOGY,
    manifest=Placement.generate(TOPOLOGY, slot_map_version=1).manifest,
    instances=(InstanceReport(slots=21845, disk_bytes=10**9),) * 3,
    version=VERSION,
)
WRITES = re.compile(
    r'^apiserver_request_total{.*resource="(?:kiwistores|configmaps|secrets|services|statefulsets'
    r'|persistentvolumeclaims|events)".*verb="(?:APPLY|PATCH|POST|PUT|DELETE)".*} (\d+)$',
    re.MULTILINE,
)


class Sidecars:
    """All answer on one socket, and a token tells which is meant."""

    def __init__(self) -> None:
        self.stores: dict[str, Key] = {}
        self.reports: dict[Key, Report] = {}
        self.asked: set[Key] = set()
        self.declared = asyncio.Event()

    def add(self, key: Key, token: str) -> None:
        self.stores[f"Bearer {token}"] = key
        self.reports[key] = SERVING.model_copy(update={"store_id": uuid4()})

    async def answer(self, request: web.BaseRequest) -> web.Response:
        key = self.stores[request.headers["Authorization"]]
        self.asked.add(key)
        if request.path == "/v1/declaration":
            declaration = Declaration.model_validate_json(await request.read())
            self.reports[key] = self.reports[key].model_copy(update={"declaration": declaration})
            self.declared.set()
        return web.json_response(text=self.reports[key].model_dump_json())


class Fleet:
    def __init__(self, session: aiohttp.ClientSession, address: str, count: int) -> None:
        self._session = session
        self._address = address
        self.keys = [Key(f"team-{n % NAMESPACES}", f"store-{n}") for n in range(count)]
        self.sidecars = Sidecars()
        self._reasons: dict[Key, str] = {}  # of Reconciling, where status is up to date
        self._edits = 0

    async def call(self, method: str, path: str, body: Json | None = None) -> Json:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        async with self._session.request(
            method, path, data=body and json.dumps(body), headers={"Content-Type": kind}
        ) as response:
            return dict(await response.json())

    async def follow(self) -> None:
        path = kinds.STORE.path(None)
        async with self._session.get(path, params={"watch": "1"}) as response:
            async for line in response.content:
                store = json.loads(line)["object"]
                status = store["status"]
                reasons = {one["type"]: one["reason"] for one in status.get("conditions", ())}
                is_current = status["observedGeneration"] == store["metadata"]["generation"]
                self._reasons[key_of(store)] = reasons["Reconciling"] if is_current else ""
        raise click.ClickException("The API server has ended the watch of the stores.")

    def have(self, reason: str, keys: Iterable[Key]) -> bool:
        return all(self._reasons.get(key) == reason for key in keys)

    async def create(self) -> None:
        for namespace in {key.namespace for key in self.keys}:
            await self.call("POST", kinds.NAMESPACE.path(None), {"metadata": {"name": namespace}})
            accounts = f"{kinds.NAMESPACE.path(None, namespace)}/serviceaccounts"
            await self.call("POST", accounts, {"metadata": {"name": "default"}})
        spec = {"image": "kiwi:1", "dbInstanceNum": 3, "storage": {"size": "1Gi"}}
        await for_each(
            self.keys,
            lambda key: self.call(
                "POST",
                kinds.STORE.path(key.namespace),
                kinds.STORE.header | {"metadata": {"name": key.name}, "spec": spec},
            ),
        )

    async def start_pod(self, key: Key, port: int) -> None:
        secret = await self.call("GET", kinds.SECRET.path(key.namespace, f"{key.name}-token"))
        self.sidecars.add(key, secret_value(secret, "token").decode())
        rollout = {"status": {"observedGeneration": 1, "updateRevision": "first"}}
        owner = await self.call("PATCH", f"{kinds.STATEFUL_SET.path(*key)}/status", rollout)
        pod = copy.deepcopy(owner["spec"]["template"])
        reference = {"name": key.name, "uid": owner["metadata"]["uid"], "controller": True}
        pod["metadata"]["name"] = f"{key.name}-0"
        pod["metadata"]["labels"]["controller-revision-hash"] = "first"
        pod["metadata"]["ownerReferences"] = [kinds.STATEFUL_SET.header | reference]
        pod["spec"]["initContainers"][0]["ports"][0]["containerPort"] = port
        await self.call("POST", kinds.POD.path(key.namespace), pod)
        ready = {"podIP": self._address, "conditions": [{"type": "Ready", "status": "True"}]}
        path = kinds.POD.path(key.namespace, pod["metadata"]["name"])
        await self.call("PATCH", f"{path}/status", {"status": ready})

    async def edit(self, key: Key) -> None:
        self._edits += 1
        self._reasons.pop(key, None)
        change = {"spec": {"config": {"timeout": self._edits}}}
        await self.call("PATCH", kinds.STORE.path(*key), change)

    async def time_edits(self, keys: list[Key]) -> str:
        """From sending the edit until the store's sidecar has it."""
        seconds = []
        for key in keys:
            self.sidecars.declared.clear()
            began = time.monotonic()
            await self.edit(key)
            await self.sidecars.declared.wait()
            seconds.append(time.monotonic() - began)
            await until(lambda key=key: self.have("Settled", [key]))  # type: ignore[misc]
        return f"median {statistics.median(seconds):.3f} s, worst {max(seconds):.3f} s"

    async def write_count(self) -> int:
        async with self._session.get("/metrics") as response:
            return sum(map(int, WRITES.findall(await response.text())))


async def for_each(keys: list[Key], action: Callable[[Key], Awaitable[object]]) -> None:
    async def work(share: list[Key]) -> None:
        for key in share:
            await action(key)

    await asyncio.gather(*(work(keys[first::AT_ONCE]) for first in range(AT_ONCE)))


async def until(holds: Callable[[], bool]) -> None:
    async with asyncio.timeout(1800):
        while not holds():
            await asyncio.sleep(0.1)


class Operator:
    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self._began = time.monotonic()

    @property
    def cpu_seconds(self) -> float:
        return float(sum(self._process.cpu_times()[:2]))

    @property
    def peak(self) -> str:
        kibibytes = re.findall(
            r"VmHWM:\s*(\d+)", Path(f"/proc/{self._process.pid}/status").read_text()
        )
        return f"{int(kibibytes[0]) / 1024:.0f} MiB"

    async def time(self, title: str, is_done: Callable[[], bool]) -> None:
        await until(lambda: is_done() or self._process.status() == psutil.STATUS_ZOMBIE)
        if not is_done():
            raise click.ClickException("The operator has exited.")
        seconds = time.monotonic() - self._began
        click.echo(f"{title}: {seconds:.1f} s, {self.cpu_seconds:.1f} CPU s, peak {self.peak}")


@contextlib.contextmanager
def operator(plane: ControlPlane) -> Iterator[Operator]:
    node = plane.network.node
    command = [
        str(scripts_directory() / "kiwi-operator"),
        "run",
        f"--kubeconfig={plane.kubeconfig}",
        "--lease=default/kiwi-operator",
        f"--metrics-url=http://{node}:{usable_port(node)}/metrics",
    ]
    with (
        (plane.logs / "operator.log").open("a") as log,
        subprocess.Popen(command, env=python_environment(), stderr=log) as process,
    ):
        try:
            yield Operator(process.pid)
        finally:
            process.terminate()


@contextlib.asynccontextmanager
async def fleet_on(plane: ControlPlane, count: int) -> AsyncIterator[Fleet]:
    async with aiohttp.ClientSession(
        plane.server,
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=plane.certificate)),
        headers={"Authorization": f"Bearer {plane.admin_token}"},
        timeout=aiohttp.ClientTimeout(),
        raise_for_status=True,
    ) as session:
        fleet = Fleet(session, plane.network.node, count)
        await fleet.create()
        async with asyncio.TaskGroup() as group:
            following = group.create_task(fleet.follow())
            yield fleet
            following.cancel()


async def measure(plane: ControlPlane, count: int, edits: int) -> None:
    address = plane.network.node
    async with fleet_on(plane, count + 1) as fleet:
        *keys, unlucky = fleet.keys
        sample = keys[:: max(1, count // edits)][:edits]
        server = await asyncio.get_running_loop().create_server(
            web.Server(fleet.sidecars.answer), address, 0, backlog=4096
        )
        with operator(plane) as running:
            await running.time(
                "Cold start, all new, until each has its objects",
                lambda: fleet.have("WaitingForPod", fleet.keys),
            )
            port = server.sockets[0].getsockname()[1]
            await for_each(keys, lambda key: fleet.start_pod(key, port))
            await running.time("  and until all serve", lambda: fleet.have("Settled", keys))

        await for_each(keys, fleet.edit)
        with operator(plane) as running:
            await running.time("Cold start, each edited", lambda: fleet.have("Settled", keys))

        fleet.sidecars.asked.clear()
        writes = await fleet.write_count()
        with operator(plane) as running, socket.create_server((address, 0)) as silent:
            await running.time(
                "Cold start, all settled", lambda: len(fleet.sidecars.asked) == count
            )
            cpu_seconds = running.cpu_seconds
            await asyncio.sleep(QUIET_SECONDS)
            writes = await fleet.write_count() - writes
            share = (running.cpu_seconds - cpu_seconds) / QUIET_SECONDS
            click.echo(f"  and {QUIET_SECONDS} s more: {writes} writes, {share:.0%} of a core")
            click.echo(f"An edit: {await fleet.time_edits(sample)}")

            await fleet.start_pod(unlucky, silent.getsockname()[1])
            await until(lambda: fleet.have("SidecarUnreachable", [unlucky]))
            click.echo(f"An edit, beside a silent sidecar: {await fleet.time_edits(sample)}")
            click.echo(f"Peak memory of that run: {running.peak}")


@click.command()
@click.option("--stores", "count", default=1000, type=click.IntRange(1, 2000))
@click.option("--edits", default=20, type=click.IntRange(1))
def main(count: int, edits: int) -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        control_plane(Path(directory), objects=cluster_objects(), controllers=False) as plane,
    ):
        click.echo(f"{count} stores in {NAMESPACES} namespaces")
        asyncio.run(measure(plane, count, edits))


if __name__ == "__main__":
    main()
