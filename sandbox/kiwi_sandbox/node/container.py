"""One container: its process, restarts, probes and status, and where its pod listens.

Its command is a local process. When that ends, so does all that it started. Only the pod spec's
own text is rewritten. A value from a Secret or a ConfigMap is left as it is.
"""

import asyncio
import contextlib
import datetime
import os
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import IO

import aiohttp

from kiwi_sandbox.kubectl import Object
from kiwi_sandbox.network import usable_port
from kiwi_sandbox.node.cluster import NotStartable, Sources
from kiwi_sandbox.processes import WARDEN

LONGEST_BACKOFF_SECONDS = 10
# Sooner than a kubelet looks again, since someone is usually waiting.
EAGER_PERIOD_SECONDS = 0.25


@dataclass(frozen=True)
class Invocation:
    replacements: Mapping[str, str]  # mount paths, the wildcard address and moved ports
    environment: dict[str, str]
    home: Path

    def translate(self, text: str) -> str:
        """Expands `$(NAME)` and `$$` by Kubernetes' rules, and replaces whole words."""
        pattern = rf"\$\$|\$\((?P<name>[^)]*)\)|{_any_word(self.replacements)}"

        def replace(match: re.Match[str]) -> str:
            if match["word"]:
                return self.replacements[match["word"]]
            return "$" if match[0] == "$$" else self.environment.get(match["name"], match[0])

        return re.sub(pattern, replace, text)

    def locate(self, word: str) -> str:
        """For `kubectl exec`, where nothing is expanded and a number need not be a port."""
        mounts = {path: real for path, real in self.replacements.items() if path.startswith("/")}
        if not mounts:
            return word
        return re.sub(_any_word(mounts), lambda match: mounts[match[0]], word)

    def command(self, words: Iterable[str]) -> list[str]:
        return [self.translate(word) for word in words]

    def define_variables(self, container: Object, sources: Sources) -> None:
        for bundle in container.get("envFrom", []):
            resource = "secrets" if "secretRef" in bundle else "configmaps"
            reference = bundle.get("secretRef") or bundle["configMapRef"]
            for key, content in sources.data(resource, reference).items():
                self.environment[bundle.get("prefix", "") + key] = os.fsdecode(content)
        for variable in container.get("env", []):
            if (value := self._value_of(variable, sources)) is not None:
                self.environment[variable["name"]] = value

    def _value_of(self, variable: Object, sources: Sources) -> str | None:
        match variable.get("valueFrom"):
            case None:
                return self.translate(variable.get("value", ""))
            case {"fieldRef": {"fieldPath": path}}:
                return sources.field(path)
            case {"resourceFieldRef": reference}:
                return sources.resource(reference)
            case {"secretKeyRef": reference}:
                content = sources.value("secrets", reference, reference["key"])
            case {"configMapKeyRef": reference}:
                content = sources.value("configmaps", reference, reference["key"])
            case _:
                raise NotStartable(f"the sandbox does not support the source of {variable['name']}")
        return None if content is None else os.fsdecode(content)


@contextlib.asynccontextmanager
async def running(
    command: Sequence[str], invocation: Invocation, log: Path
) -> AsyncIterator[asyncio.subprocess.Process]:
    """For a command in a pod's spec."""
    with log.open("ab") as output:
        process = await start(invocation.command(command), invocation, output=output)
    try:
        yield process
    finally:
        await kill(process)


async def start(
    command: Sequence[str],
    invocation: Invocation,
    *,
    output: IO[bytes] | int,
    stdin: int | None = None,
) -> asyncio.subprocess.Process:
    inherited = [] if stdin is None else [stdin]
    return await asyncio.create_subprocess_exec(
        *WARDEN,
        *(f"--stdin={descriptor}" for descriptor in inherited),
        *command,
        stdin=asyncio.subprocess.PIPE,
        stdout=output,
        stderr=output,
        pass_fds=inherited,
        cwd=invocation.home,
        env=invocation.environment,
    )


async def kill(process: asyncio.subprocess.Process) -> None:
    assert process.stdin is not None
    process.stdin.close()
    await process.wait()


def _any_word(words: Iterable[str]) -> str:
    choices = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return rf"(?<![\w./])(?P<word>{choices})(?![\w.-])"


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


def timestamp() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Container:
    def __init__(
        self,
        spec: Object,
        *,
        restart_policy: str,
        address: PodAddress,
        log: Path,
        on_change: Callable[[], None],
    ) -> None:
        self.spec = spec
        self.restart_policy = restart_policy
        self.status: Object = {
            "name": spec["name"],
            "image": spec["image"],
            "imageID": "",
            "ready": False,
            "started": False,
            "restartCount": 0,
            "state": {"waiting": {"reason": "PodInitializing"}},
        }
        self.final_exit_code: int | None = None  # set once it will not be restarted
        self.log = log
        self.log_offsets: list[int] = []  # where each run's output begins
        self._address = address
        self._on_change = on_change
        self._process: asyncio.subprocess.Process | None = None
        self._invocation: Invocation | None = None
        self._guests: set[asyncio.subprocess.Process] = set()
        self._is_stopping = False

    @property
    def has_run(self) -> bool:
        return self._process is not None

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.returncode is None

    @contextlib.asynccontextmanager
    async def executing(
        self, command: Sequence[str], *, stdin: int
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        """Another command in the running container, which ends it by ending."""
        assert self._invocation
        command = [self._invocation.locate(word) for word in command]
        guest = await start(command, self._invocation, output=asyncio.subprocess.PIPE, stdin=stdin)
        self._guests.add(guest)
        try:
            if not self.is_running:
                await kill(guest)
            yield guest
        finally:
            self._guests.remove(guest)
            await kill(guest)

    def wait_because(self, reason: str, message: str) -> None:
        self._update(state={"waiting": {"reason": reason, "message": message}})

    async def run(self, invocation: Invocation) -> None:
        self._invocation = invocation
        while not self._is_stopping:
            exit_code = await self._run_once(invocation)
            restarts = self.status["restartCount"]
            if self._is_stopping or not self._restarts_after(exit_code):
                self.final_exit_code = exit_code
                self._on_change()
                return
            self._update(lastState=self.status["state"])
            self.wait_because("CrashLoopBackOff", f"read {self.log}")
            await asyncio.sleep(min(restarts, LONGEST_BACKOFF_SECONDS))
            self._update(restartCount=restarts + 1)

    async def stop(self, deadline: float) -> None:
        """SIGTERM now, and SIGKILL at the deadline."""
        self._is_stopping = True
        if (process := self._process) is not None:
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                process.terminate()
                async with asyncio.timeout_at(deadline):
                    await process.wait()
            await asyncio.gather(*map(kill, (process, *self._guests)))

    def _restarts_after(self, exit_code: int) -> bool:
        return self.restart_policy == "Always" or (
            self.restart_policy == "OnFailure" and exit_code != 0
        )

    async def _run_once(self, invocation: Invocation) -> int:
        command = [*self.spec["command"], *self.spec.get("args", [])]
        self.log.parent.mkdir(parents=True, exist_ok=True)
        self.log.touch()
        self.log_offsets.append(self.log.stat().st_size)
        started = {"startedAt": timestamp()}
        async with running(command, invocation, self.log) as process:
            self._process = process
            self._update(state={"running": started})
            async with asyncio.TaskGroup() as group:
                probing = group.create_task(self._probe(process, invocation))
                exit_code = await process.wait()
                probing.cancel()
        await asyncio.gather(*map(kill, self._guests))
        ended = {"exitCode": exit_code, "reason": "Error" if exit_code else "Completed"}
        state = {"terminated": {**started, **ended, "finishedAt": timestamp()}}
        self._update(state=state, ready=False, started=False)
        return exit_code

    async def _probe(self, process: asyncio.subprocess.Process, invocation: Invocation) -> None:
        startup, readiness, liveness = (
            Probe(self.spec[kind], self._address, invocation) if kind in self.spec else None
            for kind in ("startupProbe", "readinessProbe", "livenessProbe")
        )
        if startup:
            await startup.until_passing()
        self._update(started=True, ready=readiness is None)
        async with asyncio.TaskGroup() as group:
            if readiness:
                group.create_task(self._follow_readiness(readiness))
            if liveness:
                await asyncio.sleep(liveness.spec.get("initialDelaySeconds", 0))
                await liveness.until_failing()
                await kill(process)

    async def _follow_readiness(self, probe: Probe) -> None:
        while True:
            await probe.until_passing()
            self._update(ready=True)
            await probe.until_failing()
            self._update(ready=False)

    def _update(self, **fields: object) -> None:
        if (status := {**self.status, **fields}) != self.status:
            self.status = status
            self._on_change()
