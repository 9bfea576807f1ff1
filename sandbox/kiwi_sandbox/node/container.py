"""One container: its process, restarts, probes and status."""

import asyncio
import contextlib
import datetime
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

from kiwi_sandbox.kubectl import Object
from kiwi_sandbox.node.invocation import Invocation, kill, running, start
from kiwi_sandbox.node.probes import PodAddress, Probe

LONGEST_BACKOFF_SECONDS = 10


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
