"""Runs the node until it is killed. The only argument is the file of its settings."""

import asyncio
import itertools
import sys
from pathlib import Path

from kiwi_sandbox.node.cluster import RESOURCES, Cluster
from kiwi_sandbox.node.launch import NodeSettings
from kiwi_sandbox.node.pod import Pod
from kiwi_sandbox.node.services import Services
from kiwi_sandbox.node.streams import serving_streams
from kiwi_sandbox.node.volumes import provision_claims


async def run_node(settings: NodeSettings) -> None:
    cluster = Cluster(settings)
    pods: dict[str, Pod] = {}
    ips = itertools.cycle(map(str, settings.network.pods.hosts()))

    async def run_pod(uid: str) -> None:
        await pods[uid].run()
        await cluster.until(lambda: cluster.latest("pods", pods[uid].item) is None)
        del pods[uid]

    async with serving_streams(cluster, pods.values(), settings), asyncio.TaskGroup() as group:
        for resource in RESOURCES:
            group.create_task(cluster.mirror(resource))
        group.create_task(provision_claims(cluster, settings.directory / "claims"))
        group.create_task(Services(cluster, pods.values()).run())
        async for _ in cluster.changes():
            for item in cluster.all("pods"):
                if (uid := item["metadata"]["uid"]) not in pods:
                    taken = {pod.address.ip for pod in pods.values()}
                    ip = next(ip for ip in ips if ip not in taken)
                    pods[uid] = Pod(cluster, item, ip=ip, settings=settings)
                    group.create_task(run_pod(uid))


asyncio.run(run_node(NodeSettings.model_validate_json(Path(sys.argv[1]).read_text())))
