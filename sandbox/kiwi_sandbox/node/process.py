"""One run of a command in a container. When it ends, so does all that it started."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from kiwi_sandbox.node.invocation import Invocation
from kiwi_sandbox.processes import WARDEN


@contextlib.asynccontextmanager
async def running(
    command: Sequence[str], invocation: Invocation, log: Path
) -> AsyncIterator[asyncio.subprocess.Process]:
    with log.open("ab") as output:
        process = await asyncio.create_subprocess_exec(
            *WARDEN,
            *invocation.command(command),
            stdin=asyncio.subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=invocation.home,
            env=invocation.environment,
        )
    try:
        yield process
    finally:
        await kill(process)


async def kill(process: asyncio.subprocess.Process) -> None:
    assert process.stdin is not None
    process.stdin.close()
    await process.wait()
