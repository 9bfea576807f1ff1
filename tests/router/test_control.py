import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from pydantic import ValidationError

from kiwi_model.reasons import RouterReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar.router import abstract_sockets
from kiwi_sidecar.router.control import Engine, Limits, RouterControl, Table, command_line
from tests.support.routing import PATIENCE_SECONDS, RouterProcess, Wire, even_map, until

ALL_DOWN = Table(epoch=7, slot_map=even_map(2), engines=[None, None], password=None)
NOBODY = 65534


@pytest.fixture
def router():
    with RouterProcess() as process:
        yield process


def test_a_routers_life(router):
    assert router.control.status().epoch is None
    with pytest.raises(ConnectionRefusedError):
        Wire(router.address)

    with socket.create_server(router.address), pytest.raises(Refusal, match="in use") as refusal:
        router.control.route(ALL_DOWN)
    assert refusal.value.reason == RouterReason.CANNOT_LISTEN
    assert router.control.status().epoch is None

    second = subprocess.run(command_line(router.socket, *router.address), capture_output=True)
    assert (second.returncode, second.stderr.split(b":")[0]) == (3, b"RouterAlreadyRunning")

    router.control.hold([1])
    status = RouterControl(router.socket).route(ALL_DOWN)
    assert (status.pid, status.epoch, status.held) == (router.process.pid, 7, (1,))
    libraries = Path(f"/proc/{status.pid}/maps").read_text()
    assert "uvloop" in libraries and "rocksdb" not in libraries and "numba" not in libraries

    with Wire(router.address) as wire:
        wire.send(("GET", "k"))
        until(lambda: router.control.status().requests_waiting)
        router.control.stop()
        assert wire.read() == b"-TRYAGAIN the router is stopping; the command was not run\r\n"
    assert router.process.poll() == 0
    assert router.control.status() is None
    router.control.stop()
    with pytest.raises(Refusal) as refusal:
        router.control.release()
    assert refusal.value.reason == RouterReason.UNREACHABLE


def test_a_new_router_gets_the_socket_and_the_port_of_a_killed_one(router):
    router.control.route(ALL_DOWN)
    with Wire(router.address) as wire:
        wire.ask("PING")
        router.kill()
    assert router.control.status() is None
    router.start()
    assert router.control.route(ALL_DOWN).epoch == 7


def test_a_router_with_no_engine_and_no_sidecar_closes_its_port(router):
    router.control.route(ALL_DOWN.model_copy(update={"limits": Limits(abandoned_seconds=0.3)}))
    assert router.process.wait(PATIENCE_SECONDS) == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user")
def test_neither_end_of_the_socket_deals_with_another_user(router):
    os.seteuid(NOBODY)
    try:
        stream = abstract_sockets.connect(router.socket, PATIENCE_SECONDS)
        with pytest.raises(Refusal, match="another user"):
            router.control.route(ALL_DOWN)
    finally:
        os.seteuid(0)
    with stream, suppress(ConnectionError):
        stream.sendall(b'{"action": "status"}\n')
        assert stream.recv(1) == b""


@pytest.mark.parametrize(
    "fault",
    [
        {"slot_map": b"\0" * 100},
        {"slot_map": even_map(3)},
        {"engines": [Engine(port=2000, password="secret")] * 2},
        {"password": ""},
    ],
)
def test_a_table_that_cannot_be_right_is_refused_and_shows_no_password(fault):
    fields = {**dict(ALL_DOWN), "password": "secret"}
    with pytest.raises(ValidationError) as error:
        Table(**fields | fault)
    assert "secret" not in f"{error.value} {Table(**fields)!r}"


def test_the_control_client_is_light():
    script = "import sys, kiwi_sidecar.router.control; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"uvloop", "hiredis", "numba", "numpy", "click"} & set(modules)


def test_whoever_may_give_orders_needs_no_password(router):
    with pytest.raises(Refusal, match="a store that serves"), router.control.connect():
        pass
    router.control.route(ALL_DOWN.model_copy(update={"password": "secret"}))
    with router.control.connect() as stream:
        stream.sendall(b"ECHO hello\r\n")
        assert stream.recv(100) == b"$5\r\nhello\r\n"
    until(lambda: router.control.status().clients == 0)
