"""Startup, readiness and liveness probes."""

import asyncio
import os
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import aiohttp

from kiwi_sandbox.kubectl import Object
from kiwi_sandbox.node.address import PodAddress
from kiwi_sandbox.node.invocation import Invocation
from kiwi_sandbox.node.process import running

# Sooner than a kubelet looks again, since someone is usually waiting.
EAGER_PERIOD_SECONDS = 0.25


@dataclass(frozen=True)
class Probe:
    spec: Object
    address: PodAddress
    invocation: Invocation

    async def until_passing(self) -> None:
        while not await self._passes():
            await asyncio.sleep(EAGER_PERIOD_SECONDS)

    async def until_failing(self) -> None:
        failures = 0
        while failures < self.spec["failureThreshold"]:
            await asyncio.sleep(self.spec["periodSeconds"])
            failures = 0 if await self._passes() else failures + 1

    async def _passes(self) -> bool:
        try:
            async with asyncio.timeout(self.spec["timeoutSeconds"]):
                return await self._attempt()
        except (OSError, aiohttp.ClientError):
            return False

    async def _attempt(self) -> bool:
        match self.spec:
            case {"tcpSocket": {"port": port}}:
                _, writer = await asyncio.open_connection(self.address.ip, self.address.port(port))
                writer.close()
                return True
            case {"httpGet": {"port": port, "path": path}}:
                url = f"http://{self.address.ip}:{self.address.port(port)}/{path.lstrip('/')}"
                async with aiohttp.request("GET", url, allow_redirects=False) as response:
                    return response.status < HTTPStatus.BAD_REQUEST
            case {"exec": {"command": command}}:
                async with running(command, self.invocation, Path(os.devnull)) as process:
                    return await process.wait() == 0
        return False
