"""`kubectl kiwi cli` on a serving store, with valkey-cli as the reference for what it prints."""

import os
import pty
import re
import subprocess

import pytest

from tests.plugin.stores import ask
from tests.support.routing import valkey
from tests.support.serving import wait_until

pytestmark = pytest.mark.slow

EVERY_BYTE = bytes(range(256))
SCRIPT = rb"""
SET "a key" "\x00\xff\xc3\xa9 \"\\\n\r\t\a\b\q"
GET 'a key'
SET it"'s" 'it\'s \n'
  GET   "it's"
GET missing
SET empty ""
GET empty
INCR count
INCR "a key"
RPUSH list 1 2 3 4 5 6 7 8 9 10 11
LRANGE list 0 -1
LRANGE missing 0 -1
HSET hash field value
SADD set member
ZADD scores 1.5 one
MULTI
LRANGE list 0 1
MGET count missing
HGETALL missing
INCR list
EXEC
HELLO 3
HGETALL hash
HGETALL missing
SMEMBERS set
SMEMBERS missing
ZSCORE scores one
ZRANGE scores 0 -1 WITHSCORES
GET missing
CLUSTER INFO
"""


def cli(kiwi, *words, stdin=b"", status=0):
    command = kiwi.command("cli", "orders", *words)
    result = subprocess.run(command, env=kiwi.environment, input=stdin, capture_output=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def without_client_id(printed):
    return re.sub(rb'\bid(" => \(integer\))? \d+', b"id", printed)


def test_replies_are_printed_as_valkey_cli_prints_them(kiwi, new_store, tmp_path):
    store = new_store(dbInstanceNum=1)
    host, port = store.address()
    for form in "--raw", "--no-raw":
        ask(store, "FLUSHALL")
        expected = subprocess.check_output(
            [valkey("valkey-cli"), "-h", host, "-p", str(port), form],
            input=SCRIPT,
            env={"REDISCLI_AUTH": store.password(), "HOME": str(tmp_path)},
        )
        assert b"QUEUED" in expected
        ask(store, "FLUSHALL")
        printed = cli(kiwi, form, stdin=SCRIPT, status=3).stdout
        assert without_client_id(printed).split(b"\n") == without_client_id(expected).split(b"\n")


def test_one_command_is_binary_safe_and_a_failure_gives_its_status(kiwi, new_store):
    store = new_store(dbInstanceNum=1, router={"disabledCommands": ["FLUSHALL"]})
    value = EVERY_BYTE * 4096
    assert cli(kiwi, "-x", "--", "SET", b"-\xff", stdin=value).stdout == b"OK\n"
    assert ask(store, "GET", "-\xff") == value.decode("latin-1")
    assert cli(kiwi, "--", "GET", b"-\xff").stdout == value + b"\n"
    assert cli(kiwi, "FLUSHALL", status=3).stdout.startswith(b"ERR")
    unclosed = cli(kiwi, stdin=b'GET "open\nPING\r\nquit\nPING\n', status=3)
    assert (unclosed.stdout, unclosed.stderr) == (b"PONG\n", b"Invalid argument(s)\n")
    assert b"Forbidden" in cli(kiwi, "--as=stranger", "PING", status=1).stderr
    wait_until(lambda: "Traffic" in kiwi("status", "orders").stdout, "a measurement")

    store.edit(stopped=True)
    store.wait_until("to stop", lambda status: not status.condition("Ready"))
    assert cli(kiwi, "PING", status=3).stdout != b"PONG\n"


def test_the_prompt_leaves_no_trace_and_reports_a_lost_pod(kiwi, kubectl, new_store, tmp_path):
    store = new_store(dbInstanceNum=1)
    ours, theirs = pty.openpty()
    terminal = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environment = kiwi.environment | {"HOME": str(tmp_path), "TERM": "dumb"}

    def read_until(text):
        screen = b""
        while text not in screen:
            screen += os.read(ours, 4096)
        return screen

    with subprocess.Popen(kiwi.command("cli", "orders"), env=environment, **terminal) as prompt:
        try:
            read_until(b"/orders> ")
            os.write(ours, b"ECHO private\n")
            assert b'"private"' in read_until(b"/orders> ")
            os.write(ours, b"NOTHING\n")
            assert b"(error) ERR unknown command" in read_until(b"/orders> ")
            log = kubectl("logs", "orders-0", "--all-containers")
            kubectl("delete", "pod", "orders-0")
            os.write(ours, b"PING\n")
            read_until(b"ConnectionLost")
            assert prompt.wait() == 1
        finally:
            prompt.kill()
    os.close(ours), os.close(theirs)
    assert "private" not in log
    assert store.password() not in log
    assert {one.name for one in tmp_path.iterdir()} <= {".kube"}  # kubectl's cache


def test_an_older_sidecar_is_named(kiwi, new_store, before_each_command):
    new_store(dbInstanceNum=1)
    before_each_command('shift; set -- unknown "$@"')
    assert b"SidecarTooOld" in cli(kiwi, "PING", status=3).stderr
