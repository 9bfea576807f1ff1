"""The part of a kubelet's API that `kubectl exec` and `kubectl logs` need.

Only the API server has the certificate that is asked of callers, so its RBAC decides who gets here.
It passes kubectl's websocket through, in which each message begins with its channel's number.
"""

import asyncio
import contextlib
import json
import os
import ssl
from collections import deque
from collections.abc import AsyncIterator, Collection
from enum import IntEnum

from aiohttp import web

from kiwi_sandbox.kubectl import Object
from kiwi_sandbox.node.cluster import Cluster, key_of
from kiwi_sandbox.node.container import Container
from kiwi_sandbox.node.launch import NodeSettings
from kiwi_sandbox.node.pod import NODE_NAME, Pod

PROTOCOLS = ("v5.channel.k8s.io", "v4.channel.k8s.io")
CHUNK_BYTES = 2**15
FOLLOW_SECONDS = 0.2
TIMED_LOG_OPTIONS = {"sinceSeconds", "sinceTime", "timestamps"}


class Channel(IntEnum):
    STDIN = 0
    STDOUT = 1
    STDERR = 2
    RESULT = 3
    CLOSE = 255


@contextlib.asynccontextmanager
async def serving_streams(
    cluster: Cluster, pods: Collection[Pod], settings: NodeSettings
) -> AsyncIterator[None]:
    """Registers the node, which is how the API server learns where to call."""

    def container_of(request: web.Request) -> Container:
        wanted = request.match_info
        for pod in pods:
            is_named = key_of(pod.item) == (wanted["namespace"], wanted["pod"])
            if is_named and cluster.latest("pods", pod.item):
                return pod.containers[wanted["container"]]
        raise web.HTTPNotFound(text=f"pod {wanted['pod']} is not on the node")

    async def execute(request: web.Request) -> web.StreamResponse:
        return await _execute(request, container_of(request))

    async def read_log(request: web.Request) -> web.StreamResponse:
        return await _read_log(request, container_of(request))

    application = web.Application()
    # When refused, kubectl tries again with a POST, and shows the second answer.
    application.router.add_route("*", "/exec/{namespace}/{pod}/{container}", execute)
    application.router.add_get("/containerLogs/{namespace}/{pod}/{container}", read_log)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=settings.caller_certificate)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(settings.certificate, settings.key)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, settings.network.node, 0, ssl_context=tls).start()
        ((address, port),) = runner.addresses
        status = {
            "addresses": [{"type": "InternalIP", "address": address}],
            "conditions": [{"type": "Ready", "status": "True"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        }
        await cluster.create("nodes", {"metadata": {"name": NODE_NAME}, "status": status})
        yield
    finally:
        await runner.cleanup()


async def _execute(request: web.Request, container: Container) -> web.StreamResponse:
    """As on a real node, a command goes on if its caller goes away."""
    if "tty" in request.query:
        raise web.HTTPBadRequest(text="the sandbox has no terminals: leave out -t")
    if not container.is_running:
        raise web.HTTPNotFound(text=f'container not found ("{container.spec["name"]}")')
    socket = web.WebSocketResponse(protocols=PROTOCOLS, compress=False)
    await socket.prepare(request)
    result = _result(await _run(request, socket, container))
    await _send(socket, Channel.RESULT, json.dumps(result).encode())
    await socket.close()
    return socket


async def _run(request: web.Request, socket: web.WebSocketResponse, container: Container) -> int:
    loop = asyncio.get_running_loop()
    reading, writing = os.pipe()
    pipe, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), os.fdopen(writing, "wb")
    )
    stdin = asyncio.StreamWriter(pipe, protocol, None, loop)
    if "input" not in request.query:
        stdin.close()
    async with container.executing(request.query.getall("command"), stdin=reading) as process:
        os.close(reading)
        assert process.stdout and process.stderr
        receiving = asyncio.create_task(_receive(socket, stdin))
        await asyncio.gather(
            _forward(process.stdout, socket, Channel.STDOUT, is_wanted="output" in request.query),
            _forward(process.stderr, socket, Channel.STDERR, is_wanted="error" in request.query),
        )
        receiving.cancel()
        stdin.close()
        return await process.wait()


async def _receive(socket: web.WebSocketResponse, stdin: asyncio.StreamWriter) -> None:
    """Reading also answers kubectl's pings, without which it hangs up."""
    with contextlib.closing(stdin):
        async for message in socket:
            if message.data == bytes([Channel.CLOSE, Channel.STDIN]):
                stdin.close()
            elif message.data[:1] == bytes([Channel.STDIN]) and not stdin.is_closing():
                with contextlib.suppress(ConnectionError):
                    stdin.write(message.data[1:])
                    await stdin.drain()


async def _forward(
    output: asyncio.StreamReader,
    socket: web.WebSocketResponse,
    channel: Channel,
    *,
    is_wanted: bool,
) -> None:
    while chunk := await output.read(CHUNK_BYTES):
        if is_wanted:
            await _send(socket, channel, chunk)


async def _send(socket: web.WebSocketResponse, channel: Channel, content: bytes) -> None:
    with contextlib.suppress(ConnectionError):
        await socket.send_bytes(bytes([channel]) + content)


def _result(exit_code: int) -> Object:
    if exit_code == 0:
        return {"status": "Success"}
    causes = [{"reason": "ExitCode", "message": str(exit_code)}]
    return {"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": causes}}


async def _read_log(request: web.Request, container: Container) -> web.StreamResponse:
    query, offsets = request.query, container.log_offsets
    run = len(offsets) - 1 - ("previous" in query)
    if TIMED_LOG_OPTIONS & query.keys():
        raise web.HTTPBadRequest(text="the sandbox does not record the times of log lines")
    if run < 0:
        which = "previous run" if offsets else "run yet"
        raise web.HTTPBadRequest(text=f"container {container.spec['name']} has had no {which}")
    response = web.StreamResponse()
    await response.prepare(request)
    with container.log.open("rb") as log, contextlib.suppress(ConnectionError):
        log.seek(offsets[run])

        def read() -> bytes:
            return log.read(offsets[run + 1] - log.tell() if len(offsets) > run + 1 else -1)

        tail = int(query["tailLines"]) if "tailLines" in query else None
        await response.write(b"".join(deque(read().splitlines(keepends=True), maxlen=tail)))
        while "follow" in query and container.is_running and len(offsets) == run + 1:
            if request.transport is None:
                break
            await asyncio.sleep(FOLLOW_SECONDS)
            await response.write(read())
    return response
