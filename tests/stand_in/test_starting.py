"""What an engine accepts and refuses when it starts, the unsafe choices included."""

import shutil
import signal
import socket
import subprocess

import pytest

from kiwi_sandbox.processes import wait_for
from kiwi_sandbox.readback import differences, read_server
from kiwi_sandbox.stand_in.config import read_config
from kiwi_sandbox.tools import find_engine, stand_in_engine
from tests.stand_in.wire import exchange
from tests.support.engines import EngineExited, Server, serve
from tests.support.fixtures import read_expected, unpack

ROOT, INSTANCE = "__kiwi_root_storage_manifest", "__kiwi_storage_manifest"


def refusal(data, engine, **options):
    with pytest.raises(EngineExited) as caught, Server(data, engine, **options):
        pass
    return caught.value


def files_of(data):
    files = (path for path in data.rglob("*") if path.is_file() and path.name != "LOG")
    return {path: path.read_bytes() for path in files}


def leave_only(data, name):
    shutil.rmtree(data)
    data.mkdir()
    (data / name).touch()


def swap(one, other):
    one.rename(spare := one.with_name("spare"))
    other.rename(one)
    spare.rename(other)


def link_instance(data):
    (data / "2").symlink_to((data / "2").rename(data.with_name("elsewhere")))


DAMAGE = {
    "lost+found": lambda data: (data / "lost+found").mkdir(),
    "only a dotfile": lambda data: leave_only(data, ".keep"),
    "only the temporary manifest": lambda data: leave_only(data, f"{ROOT}.tmp"),
    "no instance directory": lambda data: shutil.rmtree(data / "1"),
    "no instance manifest": lambda data: (data / "0" / INSTANCE).unlink(),
    "no CURRENT": lambda data: (data / "0/CURRENT").unlink(),
    "one directory more": lambda data: shutil.copytree(data / "2", data / "3"),
    "a leading zero": lambda data: (data / "1").rename(data / "01"),
    "a linked instance": link_instance,
    "swapped instances": lambda data: swap(data / "0", data / "1"),
    "a final newline": lambda data: (data / ROOT).write_text((data / ROOT).read_text() + "\n"),
    "a snapshot marker": lambda data: data.with_name(
        ".data.snapshot-install-in-progress.json"
    ).touch(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_directory_is_refused_and_left_alone(engine, tmp_path, damage):
    data = unpack("kiwi-3", tmp_path) / "data"
    DAMAGE[damage](data)
    before = files_of(data)
    assert refusal(data, engine, instances=3).status == 1
    assert files_of(data) == before


@pytest.mark.parametrize("count", [2, 4])
def test_another_instance_count_is_refused(engine, tmp_path, count):
    exited = refusal(unpack("kiwi-3", tmp_path) / "data", engine, instances=count)
    assert exited.status == 1
    assert "storage compatibility refusal: current=" in exited.output


def test_an_upgrade_that_failed_is_refused(engine, tmp_path):
    assert refusal(unpack("stuck-upgrade-3", tmp_path) / "data", engine, instances=3).status == 1


def test_the_stand_in_says_that_it_cannot_upgrade(tmp_path):
    exited = refusal(unpack("legacy-six-3", tmp_path) / "data", stand_in_engine())
    assert exited.status == 1
    assert "cannot upgrade a legacy directory" in exited.output


def test_after_an_upgrade_a_replaced_vector_set_stops_the_next_start(engine, tmp_path):
    data = unpack("upgraded-3", tmp_path) / "data"
    with serve(data, engine) as address:
        exchange(address, [("VADD", "v", "VALUES", 1, 1, "e", "NOQUANT"), ("SET", "v", "text")])
    exited = refusal(data, engine)
    assert exited.status == 1
    assert "vector" in exited.output


def test_a_directory_in_use_is_refused(engine, tmp_path):
    with serve(tmp_path, engine, instances=1):
        exited = refusal(tmp_path, engine)
    assert exited.status == 1
    assert "LOCK" in exited.output


def test_harmless_extras_and_misplaced_keys_are_accepted(engine, tmp_path):
    fixture = unpack("kiwi-3", tmp_path)
    data = fixture / "data"
    (data / f"{ROOT}.tmp").touch()
    (data / "2/notes.txt").touch()
    swap(data / "0", data / "1")
    swap(data / "0" / INSTANCE, data / "1" / INSTANCE)
    (tmp_path / "link").symlink_to(data)
    with serve(tmp_path / "link", engine) as address:
        wrong = differences(read_expected(fixture / "expected.jsonl"), read_server(address))
    assert len(wrong) > 1000
    assert all(line.endswith("is missing") for line in wrong)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("port 1023", 1),
        ("port\t7379", 1),
        ("memory lots", 1),
        ("vector-enabled perhaps", 1),
        ("data-dir=", 1),
        ("raft-addr 127.0.0.1:8081", 1),
        ("vector-cluster-enabled no", 1),
        ("db-instance-num 0", 101),
    ],
)
def test_a_bad_setting_stops_the_start(engine, tmp_path, line, status):
    assert refusal(tmp_path / "data", engine, config=line).status == status


def test_a_missing_config_file_stops_the_start(engine, tmp_path):
    ran = subprocess.run([engine.path, "-c", "absent.conf"], cwd=tmp_path, capture_output=True)
    assert ran.returncode == 1
    assert b"absent.conf" in ran.stderr


def test_a_misread_password_line_is_misread_in_the_same_way(engine, tmp_path):
    config = 'requirepass old\r\nrequirepass "a b#c"\r\nrequirepass ab=c\nREQUIREPASS x\ndir y\n'
    with serve(tmp_path, engine, instances=1, config=config) as address:
        assert exchange(address, [("AUTH", '"a b')]) == ["+OK\r\n"]


def test_the_defaults_are_kiwis():
    config = read_config(None)
    assert (config.binding, config.port, config.db_instance_num) == ("127.0.0.1", 7379, 3)
    assert (str(config.data_dir), config.password) == ("kiwi_data/db", None)


def test_a_port_in_use_leaves_a_process_with_no_listener(engine, tmp_path):
    server = Server(tmp_path, engine, instances=1)
    with socket.create_server(server.address):
        server.launch()
        try:
            wait_for("the error", lambda: "in use" in server.output)
            assert server.stop(signal.SIGTERM) == -signal.SIGTERM
        finally:
            server.close()


def test_kiwi_on_the_path_is_preferred_to_the_stand_in(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (find_engine().is_real, find_engine().path.name) == (False, "kiwi-stand-in")
    (tmp_path / "kiwi").touch(0o755)
    assert (find_engine().is_real, find_engine().path) == (True, tmp_path / "kiwi")
