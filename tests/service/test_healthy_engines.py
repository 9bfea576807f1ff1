"""An engine that works is not stopped for a fault elsewhere."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.service.pod import ask
from tests.support.disks import Disk, needs_a_disk
from tests.support.engines import real_kiwi
from tests.support.serving import RunDirectory, Service, is_running, serving, wait_until
from tests.support.volumes import KIWI_STORE

UNWRITABLE = "RunDirectoryUnwritable"


def reasons(report):
    return {finding.reason for finding in filter(None, [report.refusal, *report.warnings])}


def await_replacement(service, former, instance=0):
    wait_until(lambda: service.engine_pids.get(instance, former) != former, "a new engine")
    service.await_serving()


@pytest.mark.slow
def test_a_takeover_spares_an_engine_that_answers_no_probe(volume):
    with serving(volume, 3) as service:
        engine = service.engine_pid
        service.kill_sidecar()
        os.kill(engine, signal.SIGSTOP)
        service.options = ["--start-timeout", "1"]
        service.start(wait=False)
        service.await_report(lambda report: "EngineUnresponsive" in reasons(report))
        os.kill(engine, signal.SIGCONT)
        service.await_serving()
        assert service.engine_pid == engine


@pytest.mark.slow
def test_a_switch_among_more_clients_than_kiwi_takes_starts_one_engine(volume):
    with serving(volume, 3) as service, ExitStack() as clients:
        streams = [
            clients.enter_context(socket.create_connection(service.address, 120))
            for _ in range(1100)
        ]
        with subprocess.Popen([*KIWI_STORE, "reshard", volume, "--to", "4"]) as command:
            while command.poll() is None:
                for stream in streams:
                    stream.sendall(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$1\r\nv\r\n")
                assert {stream.recv(99) for stream in streams} == {b"+OK\r\n"}
            assert command.returncode == 0
        assert service.output.count("Starting the engine") == 2


@pytest.mark.slow
def test_a_large_value_under_the_name_of_the_probe_blocks_no_start(volume):
    with serving(volume, 3) as service:
        assert ask(service.address, "SET", "kiwi-store:probe", "x" * (30 << 20)) == "OK"
        await_replacement(service, service.kill_engine())


def kill_settling(service):
    for process in psutil.Process(service.sidecar_pid).children():
        with suppress(psutil.Error):
            if {"kiwi_sidecar.jobs", "vectors"} <= set(process.cmdline()):
                process.kill()
                return True
    return False


@real_kiwi
@pytest.mark.slow
def test_a_vector_compaction_that_is_killed_stops_no_other_engine(routed):
    with serving(routed, 3, routing="Redis") as service:
        ask(service.address, "VADD", "b", "VALUES", 2, 1, 2, "e", "NOQUANT")  # in slot 3300
        engines = service.engine_pids
        service.kill_engine(0)
        wait_until(lambda: kill_settling(service), "the compaction")
        await_replacement(service, engines[0])
        assert "VectorsUnsettled" not in service.output

        ask(service.address, "SET", "{b}s", "v")  # with a WAL, the child lives long enough
        former = service.kill_engine(0)
        wait_until(
            lambda: not kill_settling(service) and "VectorsUnsettled" in service.output, "a refusal"
        )
        await_replacement(service, former)
        assert [service.engine_pids[one] for one in (1, 2)] == [engines[1], engines[2]]
        assert ask(service.address, "VCARD", "b") == 1


def remove_all(directory):
    shutil.rmtree(directory, ignore_errors=True)  # it is put back meanwhile


def remove_plain_files(directory):
    for path in list(directory.rglob("*")):
        if path.is_file():
            path.unlink()


@pytest.mark.parametrize(
    "clean", [remove_all, pytest.param(remove_plain_files, marks=pytest.mark.slow)]
)
def test_a_cleaned_temporary_directory_stops_nothing(routed, clean):
    with serving(routed, 3, routing="Redis") as service:
        engines, directory = service.engine_pids, service.run_directory.path
        ask(service.address, "SET", "b", "kept")
        time.sleep(1)  # a file is put back only if it has been seen
        needed = [directory / "starts"]
        for name in ("terms.json", "taken", "pid"):
            needed += directory.glob(f"launch-*/{name}")
        clean(directory)
        wait_until(lambda: all(path.exists() for path in needed), "the files to be put back")
        wait_until(lambda: service.engine_pids == engines, "the engines' process ids")
        service.kill_sidecar()
        service.start()
        assert service.engine_pids == engines

        await_replacement(service, service.kill_engine(0))
        assert ask(service.address, "GET", "b") == "kept"
        processes = list(map(psutil.Process, service.engine_pids.values()))
        assert service.stop() == 0
        assert not any(map(is_running, processes))
        assert not directory.exists()


@pytest.mark.slow
@pytest.mark.parametrize("clean", [remove_all, remove_plain_files])
def test_engines_whose_files_were_cleaned_while_no_sidecar_ran_are_replaced(volume, clean):
    with serving(volume, 3) as service:
        engine = psutil.Process(service.engine_pid)
        ask(service.address, "SET", "k", "kept")
        service.kill_sidecar()
        clean(service.run_directory.path)
        service.start()
        assert not is_running(engine)
        assert ask(service.address, "GET", "k") == "kept"


@needs_a_disk
@pytest.mark.slow
def test_a_full_temporary_directory_is_named_and_stops_no_engine(routed, tmp_path):
    with Disk(tmp_path, 16) as disk, Service(routed, 3, routing="Redis") as service:
        service.env["TMPDIR"] = str(disk.path)
        service.start()
        directory = RunDirectory(next(disk.path.glob("kiwi-store-*")))
        try:
            engines = directory.engine_pids
            disk.fill()
            assert service.command("reshard", "--to", 4, status=3)["reason"] == UNWRITABLE
            service.kill_sidecar()
            service.start()
            assert directory.engine_pids == engines
            assert service.stop() == 0

            disk.fill()
            service.start(wait=False)
            assert service.process.wait(120) == 3
            assert UNWRITABLE in service.output.split("Serving ")[-1]
        finally:
            service.kill_sidecar()
            directory.kill_all()


@real_kiwi
def test_no_password_reaches_the_engines_debug_log(volume):
    with serving(volume, 3, password="hunter2", env={"RUST_LOG": "debug"}) as service:
        ask(service.address, "GET", "some-key", password="hunter2")
        directory = service.run_directory.path
        (terms,) = directory.glob("launch-*/terms.json")
        wait_until(lambda: "some-key" in (directory / "engine.log").read_text(), "the request")
        logged = (directory / "engine.log").read_text()
        assert "[password]" in logged
        assert "hunter2" not in logged
        assert json.loads(terms.read_text())["password"] not in logged
