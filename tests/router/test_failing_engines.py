"""An engine that fails gives an error that says so, and never a made-up answer."""

import socketserver
import threading
from contextlib import suppress

import hiredis
import pytest

from kiwi_sidecar.router.control import Engine, Limits, Table
from tests.support.engines import HOST
from tests.support.routing import RouterProcess, Wire, even_map, until

UNKNOWN = b"-ERR the outcome is unknown"


class Scripted(socketserver.BaseRequestHandler):
    """Gives the replies that Kiwi's source has for faults that a test cannot cause quickly."""

    def handle(self):
        reader = hiredis.Reader()
        with suppress(ConnectionError):
            while data := self.request.recv(65536):
                reader.feed(data)
                while words := reader.gets():
                    self.request.sendall(self.reply_to(*words))

    def reply_to(self, name, *arguments):
        if name == b"HELLO":
            return b"*1\r\n$6\r\nserver\r\n"
        if name == b"PING":
            return b"$%d\r\n%b\r\n" % (len(arguments[0]), arguments[0])
        self.server.seen.append(name)
        if name in self.server.stalled:
            self.server.resume.wait()
        return self.server.replies.get(name, b"$-1\r\n")


@pytest.fixture
def engine():
    with socketserver.ThreadingTCPServer((HOST, 0), Scripted) as server:
        server.daemon_threads = True
        server.replies, server.seen, server.stalled = {}, [], set()
        server.resume = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.resume.set()
        server.shutdown()


@pytest.fixture
def router(engine):
    with RouterProcess() as process:
        engines = [Engine(port=engine.server_address[1], password="p")]
        limits = Limits(reply_seconds=2)
        process.control.route(
            Table(epoch=1, slot_map=even_map(1), engines=engines, password=None, limits=limits)
        )
        yield process


@pytest.fixture
def wire(router):
    with Wire(router.address) as wire:
        yield wire


def test_the_key_of_a_write_that_timed_out_stays_locked_until_the_engine_has_drained(
    engine, router, wire
):
    engine.replies[b"SET"] = b"-ERR SET command timeout after 30s\r\n"
    engine.stalled.add(b"TYPE")
    assert wire.ask("GETSET", "k", "v").startswith(UNKNOWN)
    wire.send(("GET", "k"))
    until(lambda: router.control.status().requests_waiting == 1 and b"TYPE" in engine.seen)
    engine.resume.set()
    assert wire.read() == b"$-1\r\n"
    assert engine.seen == [b"GET", b"SET", b"TYPE", b"TYPE", b"GET"]


def test_a_hung_engine_does_not_keep_a_reply_back_for_ever(engine, wire):
    engine.stalled.add(b"SET")
    assert wire.ask("SET", "k", "v").startswith(UNKNOWN)


@pytest.mark.parametrize("command", ["DEL a", "DEL a b", "GETDEL a"])
def test_a_deletion_that_failed_is_not_reported_as_an_absent_key(engine, wire, command):
    engine.replies |= {
        b"DEL": b":0\r\n",
        b"PTTL": b":-1\r\n",
        b"EXISTS": b":1\r\n",
        b"GET": b"$1\r\nv\r\n",
    }
    assert b"failed to delete" in wire.ask(*command.split())


@pytest.mark.parametrize("command", ["EXISTS a", "TYPE a", "SET a v NX", "MSETNX a v"])
def test_a_read_that_failed_is_not_reported_as_an_absent_key(engine, wire, command):
    engine.replies |= {
        b"EXISTS": b":0\r\n",
        b"TYPE": b"+none\r\n",
        b"PTTL": b"-ERR RocksDB error\r\n",
    }
    assert wire.ask(*command.split()) == (
        b"-ERR the engine failed (ERR RocksDB error); nothing was changed\r\n"
    )


def test_a_refusal_after_a_first_write_is_not_passed_off_as_harmless(engine, wire):
    engine.replies |= {
        b"LINDEX": b"$1\r\na\r\n",
        b"PTTL": b":-1\r\n",
        b"LPUSH": b":1\r\n",
        b"RPOP": b"-ERR anything\r\n",
    }
    assert wire.ask("RPOPLPUSH", "a", "b").startswith(UNKNOWN)
