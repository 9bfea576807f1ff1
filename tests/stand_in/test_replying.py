import json
import socket

import pytest
import redis

from kiwi_sandbox.stand_in.resp import Requests
from kiwi_sandbox.tools import stand_in_engine
from kiwi_sidecar.router.patterns import glob
from tests.stand_in.wire import exchange
from tests.support.engines import serve
from tests.support.fixtures import FIXTURES

PASSWORD = "s3=cret"


@pytest.fixture(scope="module")
def running(engine, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("data"), engine, password=PASSWORD) as address:
        yield address


@pytest.fixture
def address(running):
    exchange(running, [("AUTH", PASSWORD), ("FLUSHALL",)])
    return running


def test_every_recorded_reply_of_kiwi_is_given(address):
    recorded = list(map(json.loads, (FIXTURES / "kiwi-replies.jsonl").read_text().splitlines()))
    commands = [line["command"] for line in recorded]
    replies = exchange(address, commands)
    assert [{"command": c, "reply": r} for c, r in zip(commands, replies, strict=True)] == recorded


@pytest.mark.parametrize("options", [{}, {"protocol": 2}, {"protocol": 3}])
def test_redis_py_works(address, options):
    host, port = address
    with redis.Redis(host, port, password=PASSWORD, **options) as client:
        with client.pipeline(transaction=False) as pipeline:
            for number in range(25):
                pipeline.set(f"key:{number}", number)
            assert pipeline.execute() == [True] * 25
        assert sorted(client.scan_iter("key:2?", count=4)) == [b"key:2%d" % n for n in range(5)]
        assert (client.incr("key:7"), client.get("absent")) == (8, None)
        assert client.hset("hash", mapping={"field": b"\xff"}) == 1
        assert client.hget("hash", "field") == "\N{REPLACEMENT CHARACTER}".encode()
        assert client.expire("hash", 1000) and 900 < client.ttl("hash") <= 1000
        assert client.info()["redis_version"] == "7.0.0"


def test_a_large_binary_value_comes_back(address):
    value = "".join(map(chr, range(256))) * 4096
    replies = exchange(address, [("AUTH", PASSWORD), ("SET", "k", value), ("GET", "k")])
    assert replies[2] == f"${len(value)}\r\n{value}\r\n"


def test_a_malformed_request_ends_only_its_own_connection(address):
    with socket.create_connection(address, timeout=60) as connection:
        connection.sendall(b"*x\r\n")
        assert connection.recv(100) == b""
    assert exchange(address, [b"PING\r\n"]) == ["+PONG\r\n"]


def test_a_line_break_that_an_error_quotes_does_not_make_a_second_reply(tmp_path):
    with serve(tmp_path, stand_in_engine(), instances=1) as address:
        replies = exchange(address, [("SCARD", "a\r\n+OK"), ("PING",)])
    assert replies == ["-ERR Key not found: a +OK\r\n", "+PONG\r\n"]


def test_requests_may_arrive_a_byte_at_a_time():
    requests, sent = Requests(), b"PING\r\n*2\r\n$3\r\nGET\r\n$3\r\na\r\n\r\nGET  b\n"
    parsed = [request for byte in sent for request in requests.feed(bytes([byte]))]
    assert parsed == [[b"PING"], [b"GET", b"a\r\n"], [b"GET", b"b"]]


def test_a_pattern_of_many_stars_finishes():
    matches = glob(b"*a" * 40 + b"*b")
    assert matches(b"a" * 200 + b"b")
    assert not matches(b"a" * 200)
