"""`kiwi-store router`, beside a pod's other containers."""

import json
import shutil
import subprocess

import psutil
import pytest

from tests.service.counting import counting
from tests.service.pod import PASSWORD
from tests.support.routing import Wire
from tests.support.serving import is_listening, is_running, kill, wait_until

MEBIBYTE = 1 << 20
OWN_PROCESS_IDS = ["unshare", "--pid", "--fork", "--kill-child"]


def can_have_own_process_ids():
    program = shutil.which(OWN_PROCESS_IDS[0])
    return program and subprocess.run([*OWN_PROCESS_IDS, "true"], check=False).returncode == 0


def await_new_router(pod, former):
    wait_until(lambda: not is_running(former) and is_listening(pod.address), "a new router")
    assert pod.ask("GET", "absent") is None
    return pod.router_process


def test_no_end_of_the_sidecars_container_drops_a_client(pod, kiwi_3):
    pod.start_with_store(kiwi_3.volume)
    engine, router = pod.await_serving(), pod.router_process
    with counting(pod.address, PASSWORD) as await_progress:
        pod.kill_sidecar_container()
        await_progress()
        pod.start_sidecar()
        pod.await_serving()
        pod.sidecar.terminate()
        assert pod.sidecar.wait(60) == 0
    assert (pod.run.engine_pid, pod.router_process) == (engine, router)

    parent = psutil.Process(pod.router.pid).memory_full_info().uss
    assert router.memory_info().rss + parent < 50 * MEBIBYTE
    assert "rocksdb" not in " ".join(one.path for one in router.memory_maps())


def test_the_router_comes_back_and_closes_its_port_where_the_sidecar_cannot_see_it(pod, kiwi_3):
    if not can_have_own_process_ids():
        pytest.skip("needs the right to make a PID namespace")
    pod.router_wrapper = OWN_PROCESS_IDS
    pod.start_with_store(kiwi_3.volume)
    engine, router = pod.await_serving(), pod.router_process
    kill(router.pid)
    router = await_new_router(pod, router)

    pod.kill_router_container()
    pod.start_router()  # whose process has the id of the first
    await_new_router(pod, router)
    assert pod.run.engine_pid == engine

    with Wire(pod.address) as client:
        assert client.ask("AUTH", PASSWORD) == b"+OK\r\n"
        assert not pod.declare(stopped=True).serving
        assert (client.read(), is_listening(pod.address)) == (b"", False)
    assert wait_until(pod.run.router.status, "a new router").epoch is None
    pod.declare()
    pod.await_serving()
    assert pod.router.poll() is None


def test_on_sigterm_the_router_delivers_the_reply_that_is_owed(pod, kiwi_3):
    pod.start_with_store(kiwi_3.volume)
    engine = psutil.Process(pod.await_serving())
    with Wire(pod.address) as client:
        client.ask("AUTH", PASSWORD)
        assert client.ask("INCR", "count") == b":1\r\n"
        engine.suspend()
        client.send(("INCR", "count"))
        wait_until(lambda: pod.run.router.status().requests_in_flight, "the request to be sent")
        pod.router.terminate()
        wait_until(lambda: not is_listening(pod.address), "the port to close")
        engine.resume()
        assert client.read() == b":2\r\n"
    assert pod.router.wait(60) == 0
    assert pod.await_report(lambda report: not report.serving).refusal is None
    assert pod.run.engine_pid == engine.pid


@pytest.mark.slow
def test_a_hung_router_is_replaced_by_its_own_container(pod, kiwi_3):
    pod.start_with_store(kiwi_3.volume)
    engine, hung = pod.await_serving(), pod.router_process
    pod.kill_sidecar_container()
    hung.suspend()
    wait_until(lambda: not is_running(hung), "the hung router to be killed")
    pod.start_sidecar()
    assert pod.await_serving() == engine


@pytest.mark.slow
def test_a_missing_router_is_reported_and_keeps_a_reshard_from_nothing_but_its_end(pod, kiwi_3):
    shutil.copytree(kiwi_3.volume, pod.volume)
    pod.mount("declaration", json.dumps(pod.declaration()))
    pod.start_launcher()
    pod.start_sidecar("--start-timeout=5")
    assert not pod.await_refusal("RouterFailed").serving
    pod.put("intent", {"epoch": 1, "request": {"target": {"db_instance_num": 4}, "origin": "Spec"}})
    pod.await_report(lambda one: one.reshard and one.reshard.committed and one.refusal)
    pod.start_router()
    report = pod.await_report(lambda report: report.serving and report.last_reshard)
    assert (report.refusal, report.last_reshard.result) == (None, "Finished")
