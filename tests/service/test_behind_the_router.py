"""What a store with Kiwi routing gains from the router, and what any store tells it."""

import json
import subprocess
from contextlib import closing

import psutil
import pytest
import redis

from kiwi_sandbox.readback import Client
from kiwi_sidecar.processes.launcher import Launcher
from tests.service.counting import counting
from tests.service.pod import PASSWORD, ask, await_metrics, reasons
from tests.support.engines import HOST, free_port
from tests.support.routing import valkey
from tests.support.serving import is_listening, kill, serving, wait_until
from tests.support.volumes import kiwi_store, kiwi_store_json


def is_refused(client, *command):
    try:
        client.ask(*command)
    except redis.ResponseError:
        return True
    return False


def listeners(pid):
    connections = psutil.Process(pid).net_connections()
    return [tuple(one.laddr) for one in connections if one.status == "LISTEN"]


def test_clients_stay_connected_through_a_reshard_and_both_changes_of_routing(volume):
    with serving(volume, 3, password="hunter2") as service:
        (private,) = listeners(service.engine_pid)
        assert private[0] == HOST and private != service.address
        with pytest.raises(redis.AuthenticationError):
            ask(private, "GET", "k", password="hunter2")
        with counting(service.address, "hunter2") as await_progress:
            for change in (["--to", 2], ["--routing", "redis"], ["--routing", "kiwi"]):
                assert service.command("reshard", *change)["result"] == "Finished"
                await_progress()


@pytest.mark.parametrize("password", ["hunter2", pytest.param(None, marks=pytest.mark.slow)])
def test_the_printed_url_is_one_that_clients_accept(volume, password):
    with serving(volume, 3, password=password, options=["--json"]) as service:
        wait_until(lambda: '"url"' in service.output, "the announcement")
        (line,) = (one for one in service.output.splitlines() if one.startswith("{"))
        assert "hunter2" not in service.output
        url = json.loads(line)["url"].replace("PASSWORD", "hunter2")
        command = [valkey("valkey-cli"), "-u", url, "SET", "k", "v"]
        assert subprocess.run(command, capture_output=True, check=True).stdout == b"OK\n"
        with redis.Redis.from_url(url) as client:
            assert client.get("k") == b"v"


def test_an_engine_that_was_left_on_the_stores_port_is_restarted_behind_the_router(volume):
    with serving(volume, 3, password="hunter2") as service:
        service.kill_sidecar()
        service.kill_router()
        launcher = Launcher(service.run_directory.path)
        (launch,) = launcher.take_over()
        launch.stop()
        direct = {"port": service.address[1], "password": "hunter2", "is_routed": False}
        launcher.order(launcher.token(), launch.config.model_copy(update=direct))
        wait_until(lambda: is_listening(service.address), "the engine")
        ask(service.address, "SET", "k", "v", password="hunter2")

        service.start()
        assert listeners(service.router_pid) == [service.address]
        assert ask(service.address, "GET", "k", password="hunter2") == "v"


def test_run_disables_the_commands_that_it_is_told_to(volume):
    run = ["run", volume, "--instances", 3, "--port", 7379]
    refusal = kiwi_store_json(*run, "--disable-command", "FLUSHAL", status=3)
    assert (refusal["reason"], "FLUSHALL" in refusal["next_step"]) == ("CommandUnknown", True)

    options = [f"--disable-command={name}" for name in ("FlushAll", "get", "TYPE")]
    with serving(volume, 3, options=options) as service, closing(Client(service.address)) as client:
        assert client.ask("SET", "k", "v") == "OK"
        assert is_refused(client, "flushall") and is_refused(client, "GET", "k")
        assert client.ask("STRLEN", "k") == 1


def test_a_pod_disables_commands_with_no_restart_and_no_bad_edit_enables_them(pod, kiwi_3):
    pod.start_with_store(kiwi_3.volume)
    engine = pod.await_serving()
    with closing(Client(pod.address, password=PASSWORD)) as client:
        assert not is_refused(client, "STRLEN", "k")
        pod.declare(disabled_commands=["strlen"])
        wait_until(lambda: is_refused(client, "STRLEN", "k"), "the command to be disabled")

        pod.declare(disabled_commands=["strlne"])
        kill(pod.control_process.pid)
        pod.await_report(lambda one: one.serving and reasons(one) == ["CommandUnknown"])
        assert is_refused(client, "STRLEN", "k")

        pod.declare()
        wait_until(lambda: not is_refused(client, "STRLEN", "k"), "the command to be enabled")
    assert pod.run.engine_pid == engine


def test_commands_are_disabled_even_while_the_gate_objects(pod, kiwi_3):
    pod.start_with_store(kiwi_3.volume)
    pod.await_serving()
    with closing(Client(pod.address, password=PASSWORD)) as client:
        other = {"db_instance_num": 5, "routing": "Kiwi"}
        pod.declare(topology=other, disabled_commands=["strlen"])
        pod.await_report(reasons)
        wait_until(lambda: is_refused(client, "STRLEN", "k"), "the command to be disabled")


def test_a_declaration_that_needs_more_is_refused_by_name_and_costs_no_engine(pod, kiwi_3):
    pod.start_with_store(kiwi_3.volume, needs=["Teleport"])
    assert "Teleport" in pod.await_refusal("SidecarTooOld").refusal.found
    assert "Router" in pod.report().capabilities
    pod.mount("declaration", json.dumps(pod.declaration(needs=["Router"])))
    engine = pod.await_serving()

    too_new = pod.declaration(needs=["Teleport"], stopped=True)
    status, content = pod.call("PUT", "declaration", too_new)
    assert (status, json.loads(content)["reason"]) == (409, "SidecarTooOld")
    pod.mount("declaration", json.dumps(too_new))
    assert pod.await_warning("SidecarTooOld").declaration.needs == ("Router",)
    assert pod.run.engine_pid == engine

    kill(engine)
    pod.await_serving(other_than=engine)


def test_the_router_has_the_sidecars_figures_as_soon_as_it_serves(tmp_path):
    volume, port = tmp_path / "volume", free_port()
    kiwi_store("init", volume, "--instances", 2)
    with serving(volume, 2, options=["--metrics-port", port]) as service:
        client = redis.Redis(*service.address)
        client.mset({f"key {number}": "v" for number in range(300)})
        client.hset("hash", mapping=dict.fromkeys(range(50), "v"))
        service.kill_engine()  # its successor writes the WALs to tables
        await_metrics(port, lambda found: found.get("keys_in_tables") == 301)

        client.close()
        service.kill_router()
        wait_until(lambda: is_listening(service.address), "a new router")
        with client:
            info = client.info()
        assert (info["routing"], info["db_instance_num"]) == ("Kiwi", 2)
        files = volume.glob("generations/*/*/*")
        assert info["disk_bytes"] == pytest.approx(
            sum(one.stat().st_size for one in files), rel=0.5
        )
        engine, router = (
            psutil.Process(pid).memory_info().rss
            for pid in (service.engine_pid, service.router_pid)
        )
        assert info["used_memory"] - router == pytest.approx(engine, rel=0.5)
