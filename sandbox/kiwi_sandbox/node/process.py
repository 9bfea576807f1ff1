"""One run of a command in a container. When it ends, so does all that it started."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import IO

from kiwi_sandbox.node.invocation import Invocation
from kiwi_sandbox.processes import WARDEN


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
