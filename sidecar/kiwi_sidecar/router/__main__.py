import gc
import logging
import sys

import click
import uvloop

from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.router import control_socket
from kiwi_sidecar.router.process import Router

_REFUSED = 3


@click.command()
@click.option("--control", required=True, help="The control socket: a path, or @NAME.")
@click.option("--bind", required=True, help="The address that clients connect to.")
@click.option("--port", required=True, type=click.IntRange(1, 65535))
def main(control: str, bind: str, port: int) -> None:
    """Routes Redis clients to engines, as the sidecar orders on the control socket."""
    logging.basicConfig(format="%(asctime)s router: %(message)s")
    try:
        listener = control_socket.listen(control)
    except Refusal as refusal:
        click.echo(refusal, err=True)
        sys.exit(_REFUSED)
    gc.freeze()  # a full collection would otherwise walk every module while requests wait
    uvloop.run(Router(bind, port).run(listener))


if __name__ == "__main__":
    main()
