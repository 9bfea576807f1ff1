"""One pod's life: scheduled, mounted, initialised, run, stopped and removed."""

import asyncio
import contextlib
import shutil
from collections.abc import Callable
from typing import TypeVar

from kiwi_sandbox.kubectl import Object
from kiwi_sandbox.node.cluster import Cluster, NotStartable, Sources, is_deleting, key_of
from kiwi_sandbox.node.container import Container, Invocation, PodAddress, timestamp
from kiwi_sandbox.node.launch import NodeSettings
from kiwi_sandbox.node.volumes import Volumes

T = TypeVar("T")

NODE_NAME = "sandbox"


class Pod:
    def __init__(self, cluster: Cluster, item: Object, *, ip: str, settings: NodeSettings) -> None:
        spec = {**item["spec"], "nodeName": NODE_NAME}
        self._addresses = {"podIP": ip, "hostIP": settings.network.node}
        self.item: Object = {**item, "spec": spec, "status": self._addresses}
        self.address = PodAddress(ip, spec.get("initContainers", []) + spec["containers"])
        self._cluster = cluster
        self._settings = settings
        self._directory = settings.directory / "pods" / item["metadata"]["uid"]
        self._volumes = Volumes(cluster, self.item, self._directory / "volumes")
        retry_init = "Never" if spec["restartPolicy"] == "Never" else "OnFailure"
        self._init = [self._container(one, retry_init) for one in spec.get("initContainers", [])]
        self._sidecars = [one for one in self._init if one.restart_policy == "Always"]
        self._main = [self._container(one, spec["restartPolicy"]) for one in spec["containers"]]
        self.containers = {one.spec["name"]: one for one in self._init + self._main}
        self._is_initialised = False
        self._conditions: dict[str, Object] = {}
        self._start_time = timestamp()

    @property
    def is_ready(self) -> bool:
        return all(one.status["ready"] for one in self._sidecars + self._main)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            life = group.create_task(self._live())
            await self._cluster.until(lambda: self._grace_seconds() is not None)
            await self._stop(self._grace_seconds() or 0)
            life.cancel()
        shutil.rmtree(self._directory, ignore_errors=True)
        await self._cluster.delete("pods", self.item)

    def _container(self, spec: Object, restart_policy: str) -> Container:
        logs = self._settings.directory.joinpath("logs", "pods", *key_of(self.item))
        return Container(
            spec,
            restart_policy=spec.get("restartPolicy", restart_policy),
            address=self.address,
            log=logs / f"{spec['name']}.log",
            on_change=self._cluster.announce_change,
        )

    def _grace_seconds(self) -> int | None:
        """None while the pod is wanted."""
        latest = self._cluster.latest("pods", self.item)
        if latest is None:
            return 0
        return latest["metadata"]["deletionGracePeriodSeconds"] if is_deleting(latest) else None

    async def _stop(self, grace_seconds: int) -> None:
        deadline = asyncio.get_running_loop().time() + grace_seconds
        others = [one for one in self._init + self._main if one not in self._sidecars]
        await asyncio.gather(*(one.stop(deadline) for one in others))
        for sidecar in reversed(self._sidecars):
            await sidecar.stop(deadline)

    async def _live(self) -> None:
        await self._schedule()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._report_status())
            await self._retry(self._volumes.refresh, self._init + self._main)
            group.create_task(self._refresh_volumes())
            for container in self._init:
                task = group.create_task(self._run_container(container))
                if container in self._sidecars:
                    await self._until_started(container)
                else:
                    await task
                    if container.final_exit_code != 0:
                        return
            self._is_initialised = True
            await asyncio.gather(*map(self._run_container, self._main))
            await self._stop(self.item["spec"]["terminationGracePeriodSeconds"])

    async def _schedule(self) -> None:
        reported = None
        async for _ in self._cluster.changes():
            try:
                self._volumes.find_claims()
                break
            except NotStartable as obstacle:
                if reported != (reported := str(obstacle)):
                    condition = {"type": "PodScheduled", "status": "False", "message": reported}
                    await self._patch_status(conditions=[{**condition, "reason": "Unschedulable"}])
        metadata = {field: self.item["metadata"][field] for field in ("namespace", "name", "uid")}
        await self._cluster.create(
            "bindings", {"metadata": metadata, "target": {"name": NODE_NAME}}
        )

    async def _until_started(self, container: Container) -> None:
        await self._cluster.until(lambda: container.status["started"])

    async def _retry(self, prepare: Callable[[], T], waiting: list[Container]) -> T:
        changes = self._cluster.changes()
        while True:
            await anext(changes)
            try:
                return prepare()
            except NotStartable as obstacle:
                for container in waiting:
                    container.wait_because("CreateContainerConfigError", str(obstacle))

    async def _refresh_volumes(self) -> None:
        async for _ in self._cluster.changes():
            with contextlib.suppress(NotStartable):  # a deleted source leaves its files in place
                self._volumes.refresh()

    async def _run_container(self, container: Container) -> None:
        await container.run(await self._retry(lambda: self._invoke(container.spec), [container]))

    def _invoke(self, container: Object) -> Invocation:
        if "command" not in container:
            raise NotStartable("the sandbox pulls no image, so the container needs a command")
        home = self._directory / "containers" / container["name"]
        home.mkdir(parents=True, exist_ok=True)
        mounts = {path: str(real) for path, real in self._volumes.mounts_of(container).items()}
        own = {"HOME": str(home), "HOSTNAME": self.item["metadata"]["name"]}
        invocation = Invocation(
            mounts | self.address.replacements(), self._settings.environment | own, home
        )
        invocation.define_variables(container, Sources(self._cluster, self.item))
        return invocation

    async def _report_status(self) -> None:
        reported = None
        async for _ in self._cluster.changes():
            if reported != (reported := self._status()):
                await self._patch_status(**reported)

    async def _patch_status(self, **status: object) -> None:
        await self._cluster.patch("pods", self.item, {"status": status}, "status")

    def _status(self) -> Object:
        return {
            **self._addresses,
            "phase": self._phase(),
            "startTime": self._start_time,
            "conditions": [
                self._condition("PodScheduled", True),
                self._condition("Initialized", self._is_initialised),
                self._condition("ContainersReady", self.is_ready),
                self._condition("Ready", self.is_ready),
            ],
            "initContainerStatuses": [one.status for one in self._init],
            "containerStatuses": [one.status for one in self._main],
        }

    def _phase(self) -> str:
        if not all(one.has_run for one in self._main):
            return "Failed" if any(one.final_exit_code for one in self._init) else "Pending"
        exit_codes = {one.final_exit_code for one in self._main}
        if None in exit_codes:
            return "Running"
        return "Succeeded" if exit_codes == {0} else "Failed"

    def _condition(self, kind: str, holds: bool) -> Object:
        if self._conditions.get(kind, {}).get("status") != str(holds):
            since = timestamp()
            self._conditions[kind] = {
                "type": kind,
                "status": str(holds),
                "lastTransitionTime": since,
            }
        return self._conditions[kind]
