import os
import socket
import ssl
import subprocess
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta

import pytest
import redis

from tests.support.certificates import Issued, serial_of
from tests.support.routing import Wire, until, valkey

AUTHORITY = Issued()
FIRST, SECOND = Issued(AUTHORITY), Issued(AUTHORITY)


@pytest.fixture
def secure(store):
    store.route(certificate=FIRST.checked())
    with ExitStack() as stack:
        yield lambda tls=None: stack.enter_context(Wire(store.address, tls or AUTHORITY.trusted()))


def test_real_clients_work(store, secure, tmp_path):
    authority, _ = AUTHORITY.write(tmp_path)
    url, value = "rediss://{}:{}".format(*store.address), os.urandom(700_000)
    with redis.Redis.from_url(url, ssl_ca_certs=authority) as client:
        assert client.set("large", value) and client.get("large") == value
        pipeline = client.pipeline(transaction=False)
        for number in range(300):
            pipeline.echo(b"%d" % number * 100)
        assert pipeline.execute() == [b"%d" % number * 100 for number in range(300)]
    command = [valkey("valkey-cli"), "-u", url, "--cacert", authority, "STRLEN", "large"]
    assert subprocess.check_output(command, text=True) == "700000\n"


def test_a_renewal_ends_no_connection(store, secure):
    old = secure()
    store.route(certificate=SECOND.checked())
    new = secure()
    assert (serial_of(old.socket), serial_of(new.socket)) == (FIRST.serial, SECOND.serial)
    assert old.ask("PING") == new.ask("PING") == b"+PONG\r\n"


def test_a_connection_through_the_control_socket_outlasts_any_change(store):
    with store.control.connect() as stream:
        for certificate in FIRST.checked(), SECOND.checked(client_authority=AUTHORITY.pem):
            store.route(certificate=certificate)
            stream.sendall(b"PING\r\n")
            assert stream.recv(100) == b"+PONG\r\n"


def test_a_client_without_tls_is_told_so(secure, connect):
    wire = connect()
    assert wire.ask("PING").startswith(b"-ERR this store accepts only TLS")
    assert wire.read() == b""


def test_turning_tls_on_ends_plain_connections_after_their_replies(store, wire, frozen, settled):
    with frozen(0):
        wire.send(("SET", store.key_on(0), "v"))
        until(lambda: store.control.status().requests_in_flight)
        store.route(certificate=FIRST.checked())
    assert (wire.read(), wire.read()) == (b"+OK\r\n", b"")


def test_client_certificates(store, secure, tmp_path):
    before, clients = secure(), Issued()
    store.route(certificate=FIRST.checked(client_authority=clients.pem))
    assert before.read() == b""

    def ping(certificate):
        context = AUTHORITY.trusted()
        if certificate:
            context.load_cert_chain(*certificate.write(tmp_path))
        return secure(context).ask("PING")

    assert ping(Issued(clients)) == b"+PONG\r\n"
    for certificate, alert in (
        (None, "CERTIFICATE_REQUIRED"),
        (Issued(AUTHORITY), "UNKNOWN_CA"),
        (Issued(clients, days=(-9, -1)), "CERTIFICATE_EXPIRED"),
    ):
        with pytest.raises(ssl.SSLError, match=alert):
            ping(certificate)


def test_bytes_may_arrive_one_by_one_and_a_last_request_is_answered(store, secure):
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = AUTHORITY.trusted().wrap_bio(incoming, outgoing, server_hostname=store.address[0])
    with socket.create_connection(store.address, timeout=30) as stream:
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def complete(step):
            while True:
                try:
                    return step()
                except ssl.SSLWantReadError:
                    for byte in outgoing.read():
                        stream.sendall(bytes([byte]))
                    assert incoming.write(stream.recv(65536))

        complete(tls.do_handshake)
        tls.write(b"SET k v\r\nQUIT\r\n")
        assert [complete(tls.read) for _ in range(3)] == [b"+OK\r\n", b"+OK\r\n", b""]


def test_a_silent_handshake_counts_as_a_client_and_makes_room(store, secure, connect, settled):
    store.route(certificate=FIRST.checked(), password="secret", clients=1)
    silent = connect()
    settled(clients=1)
    assert secure().ask("AUTH", "secret") == b"+OK\r\n"
    assert silent.read() == b""


def test_unread_replies_count_towards_the_limit(store, secure, settled):
    store.route(certificate=FIRST.checked(), buffered_bytes=4 << 20)
    wire = secure()
    with pytest.raises(OSError):
        for _ in range(200):
            wire.send(("ECHO", bytes(1 << 20)))
    settled(clients=0)


def test_bytes_after_the_end_of_a_stream_are_not_kept(store, secure, frozen):
    stream = secure().socket
    with frozen(0), socket.socket(fileno=os.dup(stream.fileno())) as raw:
        stream.sendall(b"GET %b\r\n" % store.key_on(0))
        stream.setblocking(False)
        with suppress(ssl.SSLWantReadError):
            stream.unwrap()
        raw.settimeout(30)
        before = store.control.status().memory_bytes
        for _ in range(64):
            raw.sendall(bytes(1 << 20))
        assert store.control.status().memory_bytes - before < 16 << 20


def test_idle_clients_keep_little_of_their_large_values(store, secure):
    value, wires = bytes(1 << 18), [secure() for _ in range(100)]
    before = store.control.status().memory_bytes
    for wire in wires:
        assert wire.value("ECHO", value) == value
    assert (store.control.status().memory_bytes - before) / len(wires) < 80_000


def test_a_closed_connection_gives_its_memory_back(store, secure, settled):
    value, sizes = bytes(40_000), []
    for _ in range(4):
        wires = [secure() for _ in range(50)]
        assert all(wire.value("ECHO", value) == value for wire in wires)
        sizes.append(store.control.status().memory_bytes)
        for wire in wires:
            wire.close()
        settled(clients=0)
    assert (sizes[-1] - sizes[0]) / 150 < 25_000


def test_there_are_at_most_5000_clients(store, secure):
    assert int(secure().value("CONFIG", "GET", "maxclients")[1]) <= 5000


def test_another_password_works_until_its_end(store, connect):
    now, day = datetime.now(UTC), timedelta(days=1)
    others = {"next": None, "former": now + day, "ended": now - day}
    store.route(password="current", other_passwords=others)
    replies = {one: connect().ask("AUTH", one)[:3] for one in ("current", *others, "wrong")}
    assert [one for one in replies if replies[one] == b"+OK"] == ["current", "next", "former"]
