"""`kiwi-store reshard` and `status`, with and without a sidecar."""

import json
import os
import pty
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest

from kiwi_sandbox.readback import differences, read_server
from kiwi_sandbox.tools import find_engine
from tests.service.pod import write_program
from tests.support.serving import serving, wait_until
from tests.support.volumes import (
    KIWI_STORE,
    assert_holds,
    fingerprint,
    kiwi_store,
    kiwi_store_json,
)
from tests.support.workload import Workload


@contextmanager
def resharding(volume, *arguments, **options):
    command = [*KIWI_STORE, "reshard", volume, *arguments]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **streams | options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.slow
def test_online_it_keeps_every_write_and_the_old_command_line_still_serves(volume, kiwi_3):
    with serving(volume, 3, password="hunter2") as service:
        existing = kiwi_3.expected
        with Workload(service.address, seed=1, password="hunter2", existing=existing) as load:
            load.wait_for_writes(50)
            result = service.command("reshard", "--to", 4)
            load.wait_for_writes(50)
        assert (result["result"], result["db_instance_num"]) == ("Finished", 4)
        assert service.stop() == 0
        service.start()
        wait_until(lambda: "TopologyOutdated" in service.output, "the warning")
        assert load.differences(read_server(service.address, password="hunter2")) == []


def test_a_plan_and_a_target_already_reached_change_nothing(volume):
    before = fingerprint(volume)
    plan = kiwi_store_json("reshard", volume, "--to", 6, "--routing", "KIWI", "--dry-run")
    assert plan["moving_slots"] == sum(slot % 3 != slot % 6 for slot in range(65536))
    assert kiwi_store_json("reshard", volume, "--to", 3)["result"] is None
    assert "No reshard is in progress" in kiwi_store("reshard", volume, "--abort").stdout
    assert fingerprint(volume) == before


@pytest.mark.slow
def test_offline_it_can_be_interrupted_inspected_and_resumed(volume, kiwi_3):
    with resharding(volume, "--to", "2", "--rate-limit", "1k") as process:
        wait_until(lambda: kiwi_store_json("status", volume)["phase"] == "Copying", "the copy")
        process.send_signal(signal.SIGINT)
        assert f"kiwi-store reshard {volume} --abort" in process.communicate()[1]
        assert process.returncode == 130
    slots = kiwi_store_json("status", volume, "--slots")["slots"]
    moves = [(one["slot"], one["source_instance"], one["target_instance"]) for one in slots]
    assert moves == [(slot, slot % 3, slot % 2) for slot in range(65536) if slot % 3 != slot % 2]

    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with resharding(volume, "--rate-limit", "1Gi", stderr=terminal, env=environment) as process:
        os.close(terminal)
        drawn = b""
        with suppress(OSError):  # how a terminal ends
            while part := os.read(screen, 65536):
                drawn += part
        os.close(screen)
        assert process.communicate()[0].startswith("The store now has 2 instances")
    assert b"To 2 instances" in drawn
    assert_holds(volume, kiwi_3.expected)


def test_an_abort_reaches_the_command_that_waits(volume):
    with (
        serving(volume, 3) as service,
        resharding(volume, "--to", "4", "--rate-limit", "1k", "--json") as waiting,
    ):
        engine = service.engine_pid
        service.await_report(lambda report: report.reshard)
        assert service.command("reshard", "--abort")["result"] == "Aborted"
        printed, drawn = waiting.communicate()
        assert (waiting.returncode, json.loads(printed)["reason"]) == (3, "ReshardAborted")
        assert drawn == ""
        assert service.engine_pid == engine


@pytest.mark.slow
def test_an_engine_that_refuses_the_new_generation_keeps_the_old_one(volume, kiwi_3, tmp_path):
    picky = tmp_path / "picky"
    engine = write_program(
        tmp_path / "engine",
        f'if grep -qf "{picky}" "$2"; then echo "not that one"; exit 1; fi\n'
        f'exec "{find_engine().path}" "$@"',
    )
    picky.write_text("^db-instance-num=4$\n")
    with serving(volume, 3, engine=engine) as service:
        first = service.engine_pid
        refusal = service.command("reshard", "--to", 4, status=3)
        assert (refusal["reason"], service.engine_pid) == ("RehearsalFailed", first)
        assert "not that one" in refusal["found"]

        picky.write_text("^data-dir=.*/generations/2$\n")
        refusal = service.command("reshard", "--to", 4, status=3)
        assert "not that one" in refusal["found"]
        assert service.await_serving().topology.db_instance_num == 3
        assert differences(kiwi_3.expected, read_server(service.address)) == []


@pytest.mark.slow
def test_an_engine_killed_at_its_first_start_does_not_undo_the_switch(volume, tmp_path):
    engine = write_program(
        tmp_path / "engine",
        f'if grep -q "/generations/2$" "$2" && mkdir "{tmp_path}/once"; then kill -9 $$; fi\n'
        f'exec "{find_engine().path}" "$@"',
    )
    with serving(volume, 3, engine=engine) as service:
        assert service.command("reshard", "--to", 4)["result"] == "Finished"
    assert (tmp_path / "once").exists()


def test_offline_it_refuses_a_volume_whose_engine_outlived_its_sidecar(volume):
    with serving(volume, 3) as service:
        service.kill_sidecar()
        assert service.command("reshard", "--to", 4, status=3)["reason"] == "VolumeInUse"
