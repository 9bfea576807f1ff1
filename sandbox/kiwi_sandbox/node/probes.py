"""Where a pod listens, and its startup, readiness and liveness probes."""

import asyncio
import os
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import aiohttp

from kiwi_sandbox.kubectl import Object
from kiwi_sandbox.network import usable_port
from kiwi_sandbox.node.invocation import Invocation, running

# Sooner than a kubelet looks again, since someone is usually waiting.
EAGER_PERIOD_SECONDS = 0.25


class PodAddress:
    """A port that another program holds on every address, as a local Redis may, is moved."""

    def __init__(self, ip: str, containers: list[Object]) -> None:
        self.ip = ip
        declared = [port for container in containers for port in container.get("ports", [])]
        self._named = {port.get("name"): port["containerPort"] for port in declared}
        self._actual: dict[int, int] = {
            port["containerPort"]: usable_port(ip, port["containerPort"]) for port in declared
        }

    def port(self, declared: int | str) -> int:
        """0, where nothing listens, for a name that no container declares."""
        number: int = declared if isinstance(declared, int) else self._named.get(declared, 0)
        return self._actual.get(number, number)

    def replacements(self) -> dict[str, str]:
        ports = {str(declared): str(actual) for declared, actual in self._actual.items()}
        return {"0.0.0.0": self.ip, **ports}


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
