import socket

import pytest

OK = b"+OK\r\n"
NO_LOGIN = b"-NOAUTH Authentication required.\r\n"


@pytest.mark.parametrize(
    "login",
    ["AUTH sé", "AUTH default sé", "HELLO 2 AUTH default sé", "hello 3 setname n auth default sé"],
)
def test_each_way_to_log_in(store, connect, login):
    store.route(password="sé")
    wire = connect()
    wire.send(("SET", "k", "v"), login.split(), ("EXISTS", "k"))
    assert wire.read() == NO_LOGIN
    assert not wire.read().startswith(b"-")
    assert wire.read() == b":0\r\n"


def test_a_failed_login_changes_nothing(store, connect):
    store.route(password="right")
    wire = connect()
    for login in (
        "AUTH wrong",
        "AUTH admin right",
        f"AUTH {store.servers[0].password}",
        "HELLO 3",
        "HELLO 4 AUTH default right",
        "HELLO 3 AUTH default wrong",
        "HELLO 3 AUTH default right NONSENSE",
        "HELLO 3 AUTH default",
    ):
        assert wire.ask(*login.split()).startswith(b"-")
        for command in ("GET k", "FLUSHALL", "INFO", "CLUSTER KEYSLOT k", "CLIENT GETNAME"):
            assert wire.ask(*command.split()) == NO_LOGIN
    wire.ask("AUTH", "right")
    assert wire.ask("GET", "k") == b"$-1\r\n"


def test_a_new_password_keeps_those_who_have_logged_in(store, connect):
    store.route(password="old")
    early, late, idle = connect(), connect(), connect()
    assert (early.ask("AUTH", "old"), idle.ask("GET", "k")) == (OK, NO_LOGIN)
    store.route(password="new")
    assert early.ask("SET", "k", "v") == OK
    assert late.ask("AUTH", "old").startswith(b"-WRONGPASS")
    assert late.ask("AUTH", "new") == OK
    store.route(password=None)
    assert idle.value("GET", "k") == b"v"


def test_protocol_and_name_stay_with_their_client_on_one_shared_connection(store, connect):
    store.restart(0)
    store.route(engine_connections=1)
    second, third = connect(), connect()
    third.ask("HELLO", "3", "SETNAME", "third")
    for wire in (second, third):
        wire.send(*[("GET", "bar")] * 6, ("CLIENT", "GETNAME"))
    assert [second.read() for _ in range(7)] == [b"$-1\r\n"] * 6 + [b"$-1\r\n"]
    assert [third.read() for _ in range(7)] == [b"_\r\n"] * 6 + [b"$5\r\nthird\r\n"]
    assert store.control.status().engine_connections[0] == 1


def test_hello_in_a_pipeline_changes_only_the_replies_after_it(wire):
    wire.send(("MGET", "foo", "bar"), ("HELLO", "3"), ("MGET", "foo", "bar"))
    replies = [wire.read() for _ in range(3)]
    assert replies[::2] == [b"*2\r\n$-1\r\n$-1\r\n", b"*2\r\n_\r\n_\r\n"]


def test_quit_answers_what_came_before_it_and_runs_nothing_after(wire, connect):
    wire.send(("GET", "k"), ("QUIT",), ("SET", "k", "v"))
    assert [wire.read() for _ in range(3)] == [b"$-1\r\n", OK, b""]
    assert connect().ask("EXISTS", "k") == b":0\r\n"


def test_inline_commands_from_a_client_that_has_shut_its_side(wire):
    wire.send(b"set  k v\n\r\n", ("APPEND", "k", "w"), b"*0\r\nGET k\r\n" + b"PING\n" * 1000)
    wire.socket.shutdown(socket.SHUT_WR)
    replies = list(iter(wire.read, b""))
    assert replies == [OK, b":2\r\n", b"$2\r\nvw\r\n"] + [b"+PONG\r\n"] * 1000


def test_inline_commands_have_the_quotes_of_redis(wire):
    wire.send(rb"""MSET a "x y\x41\n\"" b 'it\'s \n' c "" """ + b"\r\n")
    assert (wire.read(), wire.value("MGET", *"abc")) == (OK, [b'x yA\n"', b"it's \\n", b""])
