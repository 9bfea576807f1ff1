import asyncio
import gc
import sys
from collections.abc import Callable

import click
import uvloop

from kiwi_model.reasons import RouterReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar import logs
from kiwi_sidecar.router import abstract_sockets
from kiwi_sidecar.router.process import Router

_REFUSED = 3
_HEARTBEAT_SECONDS = 1


def serve(control: str, bind: str, port: int, heartbeat: Callable[[], None] | None = None) -> None:
    """Calls `heartbeat` each second, for as long as the event loop turns."""
    logs.start("%(asctime)s router: %(message)s")
    if (listener := abstract_sockets.listen(control)) is None:
        refusal = Refusal(
            RouterReason.ALREADY_RUNNING,
            expected=f"nothing else at @{control}",
            found="that it is in use",
            next_step="Use the router that is running, or stop it first.",
        )
        click.echo(refusal, err=True)
        sys.exit(_REFUSED)

    def beat() -> None:
        if heartbeat:
            asyncio.get_running_loop().call_later(_HEARTBEAT_SECONDS, beat)
            heartbeat()

    async def run() -> None:
        beat()
        await Router(bind, port).run(listener)

    gc.freeze()  # a full collection would otherwise walk every module while requests wait
    uvloop.run(run())


@click.command()
@click.option("--control", required=True, help="The name of the abstract control socket.")
@click.option("--bind", required=True, help="The address that clients connect to.")
@click.option("--port", required=True, type=click.IntRange(1, 65535))
def main(control: str, bind: str, port: int) -> None:
    """Routes Redis clients to engines, as the sidecar orders on the control socket."""
    serve(control, bind, port)


if __name__ == "__main__":
    main()
