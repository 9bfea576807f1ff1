"""What `sidecar` and `run` share: the supervisor and the backups beside the API, until a signal."""

import asyncio
import logging
import signal
from collections.abc import Callable, Coroutine, Iterable

from kiwi_sidecar.service.supervisor import Supervisor

Server = Callable[[], Coroutine[None, None, None]]


def start_logging() -> None:
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", datefmt="%FT%T%z"
    )


def serve(supervisor: Supervisor, supervise: Callable[[], None], servers: Iterable[Server]) -> None:
    """`supervise` must return soon after the supervisor is closed. Raises the first failure."""

    async def main() -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, supervisor.close)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
            loop.add_signal_handler(signal.SIGHUP, supervisor.close)
        supervising = asyncio.create_task(asyncio.to_thread(supervise))
        backing_up = asyncio.create_task(asyncio.to_thread(supervisor.backups.run))
        tasks = [supervising, backing_up, *(asyncio.create_task(server()) for server in servers)]
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        supervisor.close()
        await asyncio.gather(supervising, backing_up)
        for task in ended:
            task.result()

    asyncio.run(main())
