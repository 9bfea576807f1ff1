import gc
import logging
import sys

import click
import uvloop

from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.router import abstract_sockets
from kiwi_sidecar.router.process import Router
from kiwi_sidecar.router.reasons import RouterReason

_REFUSED = 3


@click.command()
@click.option("--control", required=True, help="The name of the abstract control socket.")
@click.option("--bind", required=True, help="The address that clients connect to.")
@click.option("--port", required=True, type=click.IntRange(1, 65535))
def main(control: str, bind: str, port: int) -> None:
    """Routes Redis clients to engines, as the sidecar orders on the control socket."""
    logging.basicConfig(format="%(asctime)s router: %(message)s")
    if (listener := abstract_sockets.listen(control)) is None:
        refusal = Refusal(
            RouterReason.ALREADY_RUNNING,
            expected=f"nothing else at @{control}",
            found="that it is in use",
            next_step="Use the router that is running, or stop it first.",
        )
        click.echo(refusal, err=True)
        sys.exit(_REFUSED)
    gc.freeze()  # a full collection would otherwise walk every module while requests wait
    uvloop.run(Router(bind, port).run(listener))


if __name__ == "__main__":
    main()
