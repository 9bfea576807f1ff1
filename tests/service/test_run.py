"""`kiwi-store run`: the supervisor and the launcher without Kubernetes."""

import os
import shutil
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest

from kiwi_sandbox.readback import differences, read_server
from kiwi_sandbox.tools import find_engine
from kiwi_sidecar.control import control_socket
from kiwi_sidecar.volume.store import read_state
from tests.service.pod import ask, write_program
from tests.support.serving import Service, is_running, serving, wait_until
from tests.support.volumes import data_dir, fingerprint, kiwi_store_json

NOBODY = 65534
SILENT = (
    f"exec '{sys.executable}' -S -c "
    "'import signal; signal.signal(signal.SIGINT, signal.SIG_DFL); signal.pause()'"
)


def refusal_from(service):
    """The text that `run` printed before it exited with status 3."""
    service.start(wait=False)
    assert service.process.wait(120) == 3, service.output
    return service.output


def await_new_engine(service, former):
    wait_until(lambda: service.engine_pid not in (None, former), "a new engine")
    service.await_serving()


def durable_writes(volume):
    return sum(one.durable_sequence for one in read_state(volume).layout.instances)


def test_writes_are_synced_while_the_engine_serves(volume):
    before = durable_writes(volume)
    with serving(volume, 3) as service:
        ask(service.address, "SET", "k", "v")
        wait_until(lambda: durable_writes(volume) == before + 1, "the write to be synced")


@pytest.mark.parametrize(
    "number", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGTERM]
)
def test_a_signal_stops_everything_and_records_the_last_write(volume, number):
    before = durable_writes(volume)
    with serving(volume, 3) as service:
        assert ask(service.address, "SET", "k", "v") == "OK"
        family = psutil.Process(service.sidecar_pid).children(recursive=True)
        assert service.stop(number) == 0
        wait_until(lambda: not any(map(is_running, family)), "every process to end")
        assert not list(service.folder.glob("kiwi-store-*"))
    assert durable_writes(volume) == before + 1


def test_the_store_comes_back_whichever_part_is_killed(volume, kiwi_3):
    with serving(volume, 3) as service:
        await_new_engine(service, service.kill_engine())

        engine = service.engine_pid
        service.kill_launcher()
        await_new_engine(service, engine)

        engine = service.engine_pid
        service.kill_sidecar()
        assert ask(service.address, "GET", "absent") is None
        service.start()
        assert service.engine_pid == engine

        service.kill_sidecar()
        service.kill_launcher()
        service.start()
        assert service.engine_pid != engine
        assert differences(kiwi_3.expected, read_server(service.address)) == []


def test_a_mistaken_run_leaves_a_serving_engine_alone(volume):
    with serving(volume, 3) as service:
        engine = service.engine_pid
        with Service(volume, 3) as second:
            assert "AlreadyServed" in refusal_from(second)
        service.kill_sidecar()
        service.instances = 5
        assert "InstanceCountMismatch" in refusal_from(service)
        assert service.engine_pid == engine
        assert ask(service.address, "GET", "absent") is None


def test_the_gate_is_passed_again_before_a_restart(volume):
    with serving(volume, 3) as service:
        (data_dir(volume) / "3").mkdir()
        service.kill_engine()
        assert service.process.wait(60) == 3
        assert "InstanceUndeclared" in service.output
        assert service.output.count("Starting the engine") == 1


def test_a_refused_volume_is_left_as_it_was(volume):
    before = fingerprint(volume)
    with Service(volume, 4) as service:
        assert "InstanceCountMismatch" in refusal_from(service)
        assert not list(service.folder.glob("kiwi-store-*"))
    assert fingerprint(volume) == before


def test_no_store_is_ever_created(tmp_path):
    with Service(tmp_path / "typo", 3) as service:
        assert "VolumeEmpty" in refusal_from(service)
    assert not (tmp_path / "typo").exists()


def test_a_port_in_use_is_refused(volume):
    with Service(volume, 3) as service, socket.create_server(service.address):
        assert "PortInUse" in refusal_from(service)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ('tail -n 1 "$2" >&2; exit 1', "exited with status 1, saying: requirepass=[password]"),
        (f"echo 'Redis server error: no'; {SILENT}", "runs with no listener"),
        ('sed -i /requirepass/d "$2"', "answers without the password"),
        ('sed -i "s|^data-dir=.*|data-dir=$TMPDIR/empty|" "$2"', "answers without having opened"),
    ],
    ids=["exits", "no-listener", "no-password", "other-directory"],
)
def test_an_engine_that_does_not_serve_our_store_is_refused(volume, tmp_path, script, words):
    engine = write_program(tmp_path / "engine", f'{script}\nexec "{find_engine().path}" "$@"')
    with Service(volume, 3, engine=engine, password="hunter2") as service:
        assert words in refusal_from(service)
        assert "hunter2" not in service.output
        assert not list(service.folder.glob("kiwi-store-*"))


def test_a_silent_engine_is_given_up_on(volume, tmp_path):
    engine = write_program(tmp_path / "engine", SILENT)
    with Service(volume, 3, engine=engine, options=["--start-timeout", "0.2"]) as service:
        assert "did not answer within 0.2 s" in refusal_from(service)


@pytest.mark.slow
def test_an_engine_that_loses_its_listener_is_replaced(volume, tmp_path):
    engine = write_program(tmp_path / "engine", f'"{find_engine().path}" "$@"; {SILENT}')
    with serving(volume, 3, engine=engine) as service:
        first = service.engine_pid
        (listener,) = psutil.Process(first).children()
        listener.kill()
        wait_until(lambda: "runs with no listener" in service.output, "the loss to be noticed")
        await_new_engine(service, first)


def test_commands_find_the_sidecar_by_any_path_and_never_from_a_copy(kiwi_3, tmp_path):
    volume = shutil.copytree(kiwi_3.volume, tmp_path / ("long " * 40) / "volume")
    (tmp_path / "link").symlink_to(volume)
    with serving(volume, 3):
        copy = shutil.copytree(volume, tmp_path / "copy" / "volume")
        assert kiwi_store_json("status", "link", cwd=tmp_path)["serving"] is True
        assert kiwi_store_json("status", copy)["serving"] is None


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user")
def test_another_user_gets_no_answer_on_the_socket(volume):
    def reply_to(user):
        address = f"\0kiwi-store/{control_socket.place_of(volume)}"
        with socket.socket(socket.AF_UNIX) as stream:
            os.seteuid(user)
            try:
                stream.connect(address)
            finally:
                os.seteuid(0)
            try:
                stream.sendall(b"GET /v1/report HTTP/1.0\r\n\r\n")
                return stream.recv(12)
            except ConnectionError:
                return b""

    with serving(volume, 3):
        assert reply_to(0) == b"HTTP/1.0 200"
        assert reply_to(NOBODY) == b""


def test_a_run_directory_that_others_can_enter_is_refused(volume):
    with Service(volume, 3, password="hunter2") as service:
        path = Path(service.folder, f"kiwi-store-{os.geteuid()}-{control_socket.place_of(volume)}")
        path.mkdir()
        path.chmod(0o755)
        assert "RunDirectoryUnsafe" in refusal_from(service)
        assert not list(path.iterdir())
