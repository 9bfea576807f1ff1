"""What `sidecar` and `run` share: the supervisor and its threads beside the API, until a signal."""

import asyncio
import signal
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from kiwi_sidecar import logs
from kiwi_sidecar.control.metrics.measuring import keep_measuring
from kiwi_sidecar.control.supervisor import Supervisor

Server = Callable[[], Coroutine[None, None, None]]

_MOST_THREADS = 10  # five are taken for good, and asyncio's default can be as few as that


def start_logging() -> None:
    logs.start("%(asctime)s %(levelname)s %(message)s")


def serve(supervisor: Supervisor, supervise: Callable[[], None], servers: Iterable[Server]) -> None:
    """`supervise` must return soon after the supervisor is closed. Raises the first failure."""

    async def main() -> None:
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(_MOST_THREADS))
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, supervisor.close)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
            loop.add_signal_handler(signal.SIGHUP, supervisor.close)
        measure = partial(keep_measuring, supervisor)
        probe = supervisor.processes.keep_probing
        loops = (supervise, probe, supervisor.backups.run, supervisor.space.run, measure)
        threads = [asyncio.create_task(asyncio.to_thread(one)) for one in loops]
        tasks = [*threads, *(asyncio.create_task(server()) for server in servers)]
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        supervisor.close()
        await asyncio.gather(*threads)
        for task in ended:
            task.result()

    asyncio.run(main())
