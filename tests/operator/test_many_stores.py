"""More stores than the operator has slots, with the benchmark's simulated sidecars."""

import asyncio
import socket

import pytest
from aiohttp import web

from benchmarks.stores import fleet_on, for_each, until
from kiwi_operator.controller.concurrency import MOST_AT_ONCE
from kiwi_operator.manifests import cluster_objects
from tests.support.cluster import api_server
from tests.support.operator import start_operator

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


async def scenario(plane, log):
    address, loop = plane.network.node, asyncio.get_running_loop()
    async with fleet_on(plane, 3 * MOST_AT_ONCE) as fleet:
        healthy, unreachable = fleet.keys[:MOST_AT_ONCE], fleet.keys[MOST_AT_ONCE:]
        server = await loop.create_server(web.Server(fleet.sidecars.answer), address, 0)
        port = server.sockets[0].getsockname()[1]
        with socket.create_server((address, 0)) as silent:
            with start_operator(plane.kubeconfig, log):
                await until(lambda: fleet.have("WaitingForPod", fleet.keys))
                await for_each(unreachable, lambda k: fleet.start_pod(k, silent.getsockname()[1]))
                await for_each(healthy, lambda key: fleet.start_pod(key, port))
                await until(lambda: fleet.have("SidecarUnreachable", unreachable))
                await for_each(healthy, fleet.edit)
                await until(lambda: fleet.have("Settled", healthy))

            writes = await fleet.write_count()
            with start_operator(plane.kubeconfig, log):
                for _ in range(3):
                    fleet.sidecars.asked.clear()
                    await until(lambda: fleet.sidecars.asked == set(healthy))
            assert await fleet.write_count() == writes > 0


def test_edits_get_past_silent_sidecars_and_a_cold_start_then_writes_nothing(tmp_path):
    with api_server(tmp_path, cluster_objects()) as plane:
        asyncio.run(scenario(plane, tmp_path / "operator.log"))
