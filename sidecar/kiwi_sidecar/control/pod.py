"""The control process of a pod.

It stops nothing on its way out. The engines and the router end with their own containers.
"""

import asyncio
from contextlib import suppress
from functools import partial
from pathlib import Path

from kiwi_model.protocol import STORE_DIRECTORY
from kiwi_model.refusal import Refusal
from kiwi_sidecar.control import api, control_socket, metrics, process
from kiwi_sidecar.control.access import PodAccess
from kiwi_sidecar.control.declarations import PodDeclarations
from kiwi_sidecar.control.supervisor import Supervisor
from kiwi_sidecar.memory import limit_for_engines
from kiwi_sidecar.processes.launcher import Launcher
from kiwi_sidecar.processes.plan import StoreOptions
from kiwi_sidecar.processes.router import SupervisedRouter


def serve_pod(
    *,
    claim: Path,
    run_dir: Path,
    declaration: Path,
    token_file: Path,
    password_file: Path,
    address: str,
    port: int,
    api_port: int,
    metrics_port: int | None,
    start_timeout_seconds: float,
) -> None:
    process.start_logging()
    volume = claim / STORE_DIRECTORY
    declarations = PodDeclarations(declaration, run_dir)
    access = PodAccess(token_file, password_file)
    supervisor = Supervisor(
        StoreOptions(
            volume,
            address,
            port,
            access.passwords,
            token_file,
            access.certificate,
            limit_for_engines(in_this_container=False),
        ),
        Launcher(run_dir),
        SupervisedRouter(
            control_socket.pod_router_name(run_dir),
            run_dir,
            start_timeout_seconds=start_timeout_seconds,
        ),
        declarations.current,
        start_timeout_seconds=start_timeout_seconds,
    )

    def supervise() -> None:
        supervisor.processes.take_over()
        while not supervisor.closing.is_set():
            supervisor.step()
        supervisor.close_store()

    async def serve_commands() -> None:
        # Whoever else has the socket also has the volume, which the gate reports.
        while True:
            with suppress(Refusal), control_socket.listen(volume) as listener:
                await api.serve_socket(supervisor, listener)
            await asyncio.sleep(1)

    serve_operator = partial(
        api.serve_operator,
        supervisor,
        declarations,
        address=address,
        port=api_port,
        token_file=token_file,
    )
    exporters = metrics.exporters(supervisor, address, metrics_port)
    process.serve(supervisor, supervise, [serve_operator, serve_commands, *exporters])
