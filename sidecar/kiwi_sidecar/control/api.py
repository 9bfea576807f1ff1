"""The control API of `protocol.py`, on the pod's address and on the volume's unix socket."""

import asyncio
import hmac
import logging
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from pydantic import BaseModel, ValidationError

from kiwi_model.protocol import CAPABILITIES, BackupTicket, Declaration, Intent, Report, report_of
from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Finding, Refusal, first_problem
from kiwi_model.state import Phase
from kiwi_sidecar.control import control_socket
from kiwi_sidecar.control.access import revisions_in_force
from kiwi_sidecar.control.declarations import Declared, PodDeclarations
from kiwi_sidecar.control.sizes import rounded_sizes
from kiwi_sidecar.control.supervisor import Supervisor
from kiwi_sidecar.failures import as_refusals
from kiwi_sidecar.processes.engine import LAUNCHER_ABSENT

log = logging.getLogger(__name__)

_JUDGEMENT_SECONDS = 5
_VERSION = version("kiwi-operator")


async def serve_socket(supervisor: Supervisor, listener: socket.socket) -> None:
    """Until it is cancelled. Another user's connection is closed before a byte of it is read."""

    async def destination(_: web.Request) -> web.Response:
        return _reply(supervisor.backups.destination())

    loop, application = asyncio.get_running_loop(), _application(supervisor)
    application.router.add_get("/v1/destination", destination)
    async with _running(application) as runner:
        assert runner.server
        while True:
            connection, _ = await loop.sock_accept(listener)
            if control_socket.is_welcome(connection):
                await loop.connect_accepted_socket(runner.server, connection)
            else:
                connection.close()


async def serve_operator(
    supervisor: Supervisor,
    declarations: PodDeclarations,
    *,
    address: str,
    port: int,
    token_file: Path,
) -> None:
    """Until it is cancelled."""

    async def declare(request: web.Request) -> web.Response:
        declared = Declared(Declaration.model_validate_json(await request.read()), was_sent=True)
        declarations.receive(declared.declaration)
        supervisor.wake()
        give_up_at = time.monotonic() + _JUDGEMENT_SECONDS
        while supervisor.verdict.declared != declared and time.monotonic() < give_up_at:
            await asyncio.sleep(0.01)
        return _reply(report_on(supervisor))

    application = _application(supervisor, _authentication(token_file))
    application.router.add_put("/v1/declaration", declare)
    await serve_port(application, address, port)


async def serve_port(application: web.Application, address: str, port: int) -> None:
    async with _running(application) as runner:
        await web.TCPSite(runner, address, port).start()
        await asyncio.Future()


def _application(supervisor: Supervisor, *guards: Middleware) -> web.Application:
    async def report(_: web.Request) -> web.Response:
        return _reply(report_on(supervisor))

    async def intend(request: web.Request) -> web.Response:
        await asyncio.to_thread(supervisor.intend, Intent.model_validate_json(await request.read()))
        return _reply(report_on(supervisor))

    async def abort(request: web.Request) -> web.Response:
        body = await request.read()
        epoch = Intent.model_validate_json(body).epoch if body else None
        await asyncio.to_thread(supervisor.abort, epoch)
        return _reply(report_on(supervisor))

    async def back_up(request: web.Request) -> web.Response:
        body = await request.read()
        repeated = BackupTicket.model_validate_json(body) if body else None
        return _reply(supervisor.backups.request(repeated))

    application = web.Application(middlewares=[*guards, _findings])
    application.router.add_get("/v1/report", report)
    application.router.add_put("/v1/intent", intend)
    application.router.add_post("/v1/abort", abort)
    application.router.add_post("/v1/backup", back_up)
    return application


def _authentication(token_file: Path) -> Middleware:
    @web.middleware
    async def authenticate(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            token = token_file.read_bytes().strip()  # its Secret can change under a running pod
        except OSError as error:
            log.warning("Cannot read the API's token: %s", error)
            token = b""
        offered = request.headers.get("Authorization", "").encode(errors="surrogateescape")
        if not token or not hmac.compare_digest(offered, b"Bearer " + token):
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})
        return await handler(request)

    return authenticate


@web.middleware
async def _findings(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        with as_refusals():
            return await handler(request)
    except Refusal as refusal:
        return _reply(refusal.finding, HTTPStatus.CONFLICT)
    except ValidationError as error:
        finding = Finding(
            reason=ServiceReason.MESSAGE_INVALID,
            expected=f"a valid {error.title}",
            found=first_problem(error),
            next_step="Run the same release in the operator and in the sidecar.",
        )
        return _reply(finding, HTTPStatus.BAD_REQUEST)


def _reply(model: BaseModel, status: HTTPStatus = HTTPStatus.OK) -> web.Response:
    return web.json_response(text=model.model_dump_json(), status=status)


@asynccontextmanager
async def _running(application: web.Application) -> AsyncIterator[web.AppRunner]:
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        yield runner
    finally:
        await runner.cleanup()


def report_on(supervisor: Supervisor) -> Report:
    """It takes no lock, so a report never waits for a check or a switch."""
    verdict, opened, processes = supervisor.verdict, supervisor.opened, supervisor.processes
    report = Report(phase=None)
    if state := opened.store.state if opened else verdict.state:
        sizes = rounded_sizes(supervisor.options.volume, state.layout)
        report = report_of(state, opened.resharder.progress if opened else None, disk_bytes=sizes)
    # A refusal stops no engine, so while all run it is only a warning about the next start.
    objection, refusal = (
        (verdict.refusal, None) if processes.is_complete else (None, verdict.refusal)
    )
    if refusal is None and (failure := processes.failure):
        refusal = failure.finding
    warnings = (
        objection,
        verdict.declared.passed_over if verdict.declared else None,
        *report.warnings,
        *verdict.warnings,
        *supervisor.settings_warnings,
        *supervisor.backups.warnings,
        supervisor.syncer.failure,
        *supervisor.space.warnings,
        processes.starter.crashes.warning,
        *processes.silences,
        LAUNCHER_ABSENT if processes.misses_launcher else None,
    )
    return report.model_copy(
        update={
            "phase": Phase.REFUSED if refusal else report.phase,
            "version": _VERSION,
            "capabilities": CAPABILITIES,
            "serving": processes.is_serving,
            "declaration": verdict.declared.declaration if verdict.declared else None,
            "refusal": refusal,
            "in_force": revisions_in_force(processes.router, supervisor.options.token_file),
            "warnings": tuple(dict.fromkeys(filter(None, warnings))),
            "backup": supervisor.backups.report,
            "restore": supervisor.bootstrap.restore,
            "usage": supervisor.usage if processes.running else None,
        }
    )
