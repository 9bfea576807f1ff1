"""Several engines behind the router, under `kiwi-store run` and in a pod."""

import time
from contextlib import closing

import psutil
import pytest
import redis

from kiwi_model.topology.hashing import redis_slot
from kiwi_sandbox.readback import Client, differences, read_server
from kiwi_sandbox.tools import find_engine
from kiwi_sidecar.volume.store import read_state
from tests.service.counting import KEYS, counting
from tests.service.pod import PASSWORD, ask, reasons, write_program
from tests.support.engines import HOST, free_port
from tests.support.serving import Service, is_listening, is_running, kill, serving, wait_until
from tests.support.trial import Trial


def key_of(volume, instance):
    owners = read_state(volume).layout.placement.slot_map()
    return next(key for key in KEYS if owners[redis_slot(key.encode())] == instance)


def picky_engine(folder):
    """Exits if its config matches a line of the returned file."""
    picky = folder / "picky"
    picky.write_text("^nothing$\n")
    body = f'if grep -qf "{picky}" "$2"; then echo "not that one"; exit 1; fi'
    return write_program(folder / "engine", f'{body}\nexec "{find_engine().path}" "$@"'), picky


def configs(run_directory):
    texts = (path.read_text() for path in run_directory.path.glob("launch-*/kiwi.conf"))
    return [dict(line.split("=", 1) for line in text.splitlines()) for text in texts]


@pytest.mark.slow
def test_reshards_fail_no_request_and_restart_only_the_instances_that_they_touch(routed):
    with serving(routed, 3, routing="Redis", password="hunter2") as service:
        router = service.router_pid
        with counting(service.address, "hunter2") as await_progress:
            assert service.command("reshard", "--to", 4)["result"] == "Finished"
            await_progress()
            before = service.engine_pids
            slot = redis_slot(key_of(routed, 1).encode())
            assert service.command("reshard", "--move", f"{slot}:3")["result"] == "Finished"
        after = service.engine_pids
        assert [number for number in range(4) if after[number] != before[number]] == [1, 3]
        assert service.router_pid == router
        assert read_state(routed).layout.placement.slot_map()[slot] == 3


@pytest.mark.slow
def test_a_scan_misses_no_key_through_moves_and_changes_of_count(routed):
    keys = {b"key:%d" % number for number in range(300)}
    with serving(routed, 3, routing="Redis") as service, redis.Redis(*service.address) as client:
        client.mset(dict.fromkeys(keys, "v"))
        for change in (["--to", 4], ["--move", "15000-16383:0"], ["--to", 2]):
            cursor, seen = 0, set()
            while len(seen) < 150:
                cursor, page = client.scan(cursor, count=20)
                seen.update(page)
            assert service.command("reshard", *change)["result"] == "Finished"
            while cursor:
                cursor, page = client.scan(cursor, count=20)
                seen.update(page)
            assert seen == keys


def test_each_part_comes_back_alone_and_an_orderly_stop_ends_all(routed):
    with serving(routed, 3, routing="Redis", settings={"memory": "12MB"}) as service:
        key, engines, router = key_of(routed, 1), service.engine_pids, service.router_pid
        first = configs(service.run_directory)
        assert {(one["binding"], one["memory"]) for one in first} == {("127.0.0.1", "4194304")}
        with pytest.raises(redis.AuthenticationError):
            ask(("127.0.0.1", int(first[0]["port"])), "GET", key)

        with closing(Client(service.address)) as client:
            client.ask("SET", key, "v")
            service.kill_engine(1)
            assert client.ask("GET", key) == "v"
            assert service.engine_pids[1] != engines[1]
            engines[1] = service.engine_pids[1]
            both = first + configs(service.run_directory)
            assert len({one["requirepass"] for one in both}) == 4

            report = service.await_serving()
            assert [one.ranges for one in report.instances][1] == ("5462-10922",)
            assert min(one.disk_bytes for one in report.instances) > 0
            client.ask("SET", "other", "x" * 100_000)
            before = report.model_dump(exclude={"usage"})
            # A write changes nothing that the operator copies into status.
            assert service.report().model_dump(exclude={"usage"}) == before

            service.kill_sidecar()
            assert client.ask("GET", key) == "v"
            service.start()
            assert client.ask("GET", key) == "v"
        assert (service.engine_pids, service.router_pid) == (engines, router)

        service.kill_router()
        service.await_serving()
        assert ask(service.address, "GET", key) == "v"
        assert service.engine_pids == engines

        family = [psutil.Process(pid) for pid in (service.router_pid, *engines.values())]
        assert service.stop() == 0
        assert not any(map(is_running, family))


def test_a_start_that_fails_opens_no_port_and_leaves_nothing_running(routed, tmp_path):
    engine, picky = picky_engine(tmp_path)
    picky.write_text("^data-dir=.*-2$\n")
    with Service(routed, 3, routing="Redis", engine=engine) as service:
        service.start(wait=False)
        while service.process.poll() is None:
            assert not is_listening(service.address)
            time.sleep(0.02)
        assert (service.process.returncode, "not that one" in service.output) == (3, True)
        assert not list(service.folder.glob("kiwi-store-*"))


@pytest.mark.slow
def test_a_switch_is_undone_if_one_engine_does_not_start(routed, tmp_path):
    engine, picky = picky_engine(tmp_path)
    picky.write_text("^data-dir=.*/generations/2-3$\n")
    with serving(routed, 3, routing="Redis", engine=engine) as service, counting(service.address):
        assert "not that one" in service.command("reshard", "--to", 4, status=3)["found"]
        assert service.await_serving().topology.db_instance_num == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "moment", ["engine-stopped", "commit-confirmed", "engine-admitted", "engine-started"]
)
def test_a_new_sidecar_ends_the_hold_of_a_killed_one(routed, failpoints, moment):
    with Trial(routed, [], failpoints) as trial, counting(trial.address):
        bystander, key = trial.engine_pids[2], key_of(routed, 2)
        failpoints.arm(moment)
        trial.ask(3, slots=[{"first": 0, "last": 99, "instance": 1}])
        failpoints.wait(moment)
        assert trial.router_status().held == (() if moment == "engine-started" else (0, 1))
        assert ask(trial.address, "GET", key)
        trial.strike("sidecar")
        assert trial.await_end().result == "Finished"
        assert trial.engine_pids[2] == bystander


@pytest.mark.slow
def test_an_undone_change_of_routing_fails_no_request(volume, kiwi_3, tmp_path):
    engine, picky = picky_engine(tmp_path)
    with (
        serving(volume, 3, engine=engine, password="hunter2") as service,
        counting(service.address, "hunter2"),
    ):
        for target, refused, served in [
            ("redis", "2-1", "Kiwi"),
            ("redis", "none", "Redis"),
            ("kiwi", "5", "Redis"),
            ("kiwi", "none", "Kiwi"),
        ]:
            picky.write_text(f"^data-dir=.*/generations/{refused}$\n")
            service.command("reshard", "--routing", target, status=0 if refused == "none" else 3)
            assert service.await_serving().topology.routing == served
            found = read_server(service.address, password="hunter2")
            assert differences(kiwi_3.expected, [found[key] for key in found.keys() - KEYS]) == []


@pytest.mark.slow
def test_a_pod_changes_its_password_and_settings_with_no_failed_request(pod, empty_store):
    pod.use_engine('if grep -q ^timeout=13 "$2"; then echo unlucky; exit 1; fi')
    pod.start_with_store(empty_store)
    pod.await_serving()
    engines, router = pod.run.engine_pids, pod.run.router_pid

    with counting(pod.address, PASSWORD):
        pod.mount("password", "second\n")
        wait_until(lambda: pod.accepts("second"), "the new password")
        assert not (pod.accepts(PASSWORD) or pod.accepts(None))
        pod.mount("password", "#")
        kill(pod.control_process.pid)
        pod.await_report(lambda one: one.serving and reasons(one) == ["PasswordInvalid"])
        assert pod.accepts("second")
        assert pod.run.engine_pids == engines

        pod.declare(config={"timeout": "7"})
        wait_until(lambda: [one.get("timeout") for one in configs(pod.run)] == ["7"] * 3, "7")
        pod.await_serving()
        pod.declare(config={"timeout": "13"})
        pod.await_report(lambda one: one.serving and "SettingsRejected" in reasons(one))
    assert pod.run.router_pid == router

    assert not pod.declare(stopped=True).serving
    assert not is_listening(pod.address)
    pod.declare()
    pod.await_serving()


@pytest.mark.slow
def test_a_refused_restart_closes_the_port_until_the_volume_is_mended(pod, empty_store):
    pod.start_with_store(empty_store)
    pod.await_serving()
    stranger = pod.volume / read_state(pod.volume).layout.data_roots[1] / "1"
    stranger.mkdir()
    kill(pod.run.engine_pids[1])
    assert not pod.await_refusal("InstanceUndeclared").serving
    assert (is_listening(pod.address), pod.run.engine_pids) == (False, {})
    stranger.rmdir()
    pod.await_serving()
    assert pod.report().refusal is None


@pytest.mark.slow
def test_an_engine_that_keeps_failing_leaves_the_others_serving(pod, empty_store):
    pod.start_with_store(empty_store)
    pod.await_serving()
    engines = pod.run.engine_pids
    pod.use_engine("exit 1")
    kill(engines.pop(1))
    assert not pod.await_refusal("EngineFailed").serving
    assert pod.ask("GET", key_of(pod.volume, 0)) is None
    assert pod.run.engine_pids == engines

    kill(pod.router_process.pid)
    wait_until(lambda: is_listening(pod.address), "the port to open again")
    assert pod.ask("GET", key_of(pod.volume, 0)) is None

    for pid in engines.values():
        kill(pid)
    wait_until(lambda: not is_listening(pod.address), "the port to close")
    pod.use_engine()
    pod.await_serving()
    assert pod.report().refusal is None


@pytest.mark.slow
def test_a_switch_gives_way_to_a_slow_reply(routed, failpoints):
    with Trial(routed, [], failpoints) as trial, counting(trial.address):
        failpoints.arm("entered-Switching")
        trial.ask(4)
        failpoints.wait("entered-Switching")
        slow = psutil.Process(trial.engine_pids[1])
        slow.suspend()
        time.sleep(0.5)  # for a request to reach it
        failpoints.release_all()
        wait_until(lambda: "owed replies" in trial.output, "the switch to give way")
        slow.resume()
        assert trial.await_end().result == "Finished"


@pytest.mark.slow
def test_a_new_port_restarts_only_the_router(routed):
    with serving(routed, 3, routing="Redis") as service:
        engines, former = service.engine_pids, service.address
        service.kill_sidecar()
        service.address = (HOST, free_port())
        service.start()
        assert (service.engine_pids, is_listening(former)) == (engines, False)
