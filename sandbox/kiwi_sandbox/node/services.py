"""Makes each Service answer at its cluster IP, by relaying connections to a ready pod."""

import asyncio
import contextlib
import functools
from collections.abc import Collection

from kiwi_sandbox.kubectl import Object
from kiwi_sandbox.network import ADDRESS_ANNOTATION, usable_port
from kiwi_sandbox.node.cluster import Cluster, is_deleting
from kiwi_sandbox.node.pod import Pod

CHUNK_BYTES = 2**18


class Services:
    def __init__(self, cluster: Cluster, pods: Collection[Pod]) -> None:
        self._cluster = cluster
        self._pods = pods
        self._listeners: dict[tuple[str, int], asyncio.Server] = {}

    async def run(self) -> None:
        async for _ in self._cluster.changes():
            wanted = {
                (service["metadata"]["uid"], port["port"]): service
                for service in self._cluster.all("services")
                if service["spec"].get("selector")
                and service["spec"].get("clusterIP", "None") != "None"
                for port in service["spec"]["ports"]
            }
            for key in self._listeners.keys() - wanted.keys():
                self._listeners.pop(key).close()
            for key in wanted.keys() - self._listeners.keys():
                self._listeners[key] = await self._listen(wanted[key], key[1])

    async def _listen(self, service: Object, port: int) -> asyncio.Server:
        ip = service["spec"]["clusterIP"]
        actual = usable_port(ip, port)
        listener = await asyncio.start_server(
            functools.partial(self._relay, service, port), ip, actual
        )
        annotations = {ADDRESS_ANNOTATION.format(port=port): f"{ip}:{actual}"}
        await self._cluster.patch("services", service, {"metadata": {"annotations": annotations}})
        return listener

    async def _relay(
        self, service: Object, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            if backend := self._backend(service, port):
                pod_reader, pod_writer = await asyncio.open_connection(*backend)
                with contextlib.closing(pod_writer):
                    await asyncio.gather(_copy(reader, pod_writer), _copy(pod_reader, writer))

    def _backend(self, service: Object, port: int) -> tuple[str, int] | None:
        spec = (self._cluster.latest("services", service) or service)["spec"]
        targets = {one["port"]: one["targetPort"] for one in spec["ports"]}
        for pod in self._pods:
            if (item := self._cluster.latest("pods", pod.item)) is None:
                continue
            is_ready = pod.is_ready and not is_deleting(item)
            if (
                item["metadata"]["namespace"] == service["metadata"]["namespace"]
                and spec["selector"].items() <= item["metadata"].get("labels", {}).items()
                and (is_ready or spec.get("publishNotReadyAddresses"))
            ):
                return pod.address.ip, pod.address.port(targets[port])
        return None


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while chunk := await reader.read(CHUNK_BYTES):
        writer.write(chunk)
        await writer.drain()
    writer.write_eof()
