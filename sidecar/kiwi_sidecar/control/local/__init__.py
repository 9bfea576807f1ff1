"""The control process of `kiwi-store run`. Unlike a pod's, it ends on a refusal."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from kiwi_model.access.passwords import Passwords
from kiwi_model.access.tls import Certificate
from kiwi_model.protocol import Declaration, Report
from kiwi_model.refusal import Refusal
from kiwi_sidecar.control import api, control_socket, metrics, process
from kiwi_sidecar.control.api import report_on
from kiwi_sidecar.control.declarations import Declared
from kiwi_sidecar.control.local.launcher import running_launcher
from kiwi_sidecar.control.local.router import LocalRouter
from kiwi_sidecar.control.supervisor import Supervisor
from kiwi_sidecar.memory import limit_for_engines
from kiwi_sidecar.processes import probe
from kiwi_sidecar.processes.engine import LAUNCHER_ABSENT
from kiwi_sidecar.processes.launcher import Endpoint
from kiwi_sidecar.processes.plan import StoreOptions
from kiwi_sidecar.volume.requirements import refuse_root_as_guest
from kiwi_sidecar.volume.store import read_state

ADDRESS = "127.0.0.1"


def serve_locally(
    volume: Path,
    declaration: Declaration,
    *,
    port: int,
    engine: Path,
    password: str | None,
    read_certificate: Callable[[], Certificate] | None,
    metrics_port: int | None,
    start_timeout_seconds: float,
    announce: Callable[[Report], None],
) -> None:
    """Calls `announce` when the store first serves."""
    process.start_logging()
    refuse_root_as_guest(volume)
    store_id = read_state(volume).store_id
    declared = Declared(declaration.model_copy(update={"store_id": store_id}))
    passwords = Passwords(current=password)
    with control_socket.listen(volume) as listener, running_launcher(volume, engine) as launcher:
        if metrics_port:
            probe.check_port_is_free(Endpoint(address=ADDRESS, port=metrics_port, password=None))
        router = LocalRouter(launcher.run_dir, start_timeout_seconds=start_timeout_seconds)
        supervisor = Supervisor(
            StoreOptions(
                volume,
                ADDRESS,
                port,
                lambda: passwords,
                None,
                read_certificate,
                limit_for_engines(in_this_container=True),
            ),
            launcher,
            router,
            lambda: declared,
            start_timeout_seconds=start_timeout_seconds,
        )
        process.serve(
            supervisor,
            partial(_supervise, supervisor, router, announce),
            [
                partial(api.serve_socket, supervisor, listener),
                *metrics.exporters(supervisor, ADDRESS, metrics_port),
            ],
        )


def _is_resharding(supervisor: Supervisor) -> bool:
    return (state := supervisor.known_state) is not None and state.reshard is not None


def _supervise(
    supervisor: Supervisor, router: LocalRouter, announce: Callable[[Report], None]
) -> None:
    processes, has_served = supervisor.processes, False
    processes.take_over()
    try:
        while not supervisor.closing.is_set():
            # A reshard whose new generation does not start needs the time to go back.
            may_go_back = not has_served and _is_resharding(supervisor)
            supervisor.step()
            if (refusal := supervisor.verdict.refusal) and not (has_served and processes.running):
                raise Refusal.of(refusal)
            if has_served:
                continue
            report = report_on(supervisor)
            if router.failure:
                raise router.failure
            if processes.failure and not (may_go_back or _is_resharding(supervisor)):
                raise processes.failure
            if processes.misses_launcher:
                raise Refusal.of(LAUNCHER_ABSENT)
            if report.serving and report.phase:
                has_served = True
                announce(report)
    finally:
        # A store that an earlier run left serving is not stopped by a mistyped command.
        is_reachable = processes.is_reachable or router.is_of_another_release
        supervisor.close_store(stop_serving=supervisor.closing.is_set() or not is_reachable)
