"""Kiwi's cache and write buffers under a memory limit."""

import pytest

from kiwi_model.engine_memory import Engines, fitted, misfit
from kiwi_model.topology.model import Topology
from kiwi_sidecar.processes.plan import ClientEndpoint, ServingPlan, UserSettings
from kiwi_sidecar.volume.store import read_state
from tests.service.pod import intent, reasons
from tests.support.serving import wait_until

MIB = 1 << 20
BUFFER = "rocksdb-write-buffer-size"
LIMIT = "KIWISTORE_ENGINE_MEMORY_LIMIT"


def growth(config):
    """By Kiwi's own rules and defaults, from the file that it reads."""
    given = dict(line.split("=", 1) for line in config.splitlines())
    buffers = 7 * int(given.get("rocksdb-max-write-buffer-number", 2))
    instances = int(given["db-instance-num"])
    caches = instances if given.get("share-block-cache") == "no" else 1
    cache, buffer = int(given.get("memory", 1 << 30)), int(given.get(BUFFER, 64 * MIB))
    return caches * cache + instances * buffers * buffer


def plan_for(volume, limit, settings=None):
    endpoint = ClientEndpoint(address="127.0.0.1", port=7379, password=None)
    return ServingPlan(volume, read_state(volume), UserSettings(endpoint, settings or {}), limit)


@pytest.mark.parametrize("store", ["volume", "routed"])
@pytest.mark.parametrize("mebibytes", [256, 1024, 3072])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"share-block-cache": "no"},
        {"rocksdb-max-write-buffer-number": "3"},
        {"memory": str(64 * MIB)},
        {BUFFER: str(2 * MIB)},
    ],
    ids=str,
)
def test_all_engines_together_stay_within_the_limit(request, store, mebibytes, settings):
    plan = plan_for(request.getfixturevalue(store), mebibytes * MIB, settings)
    configs = [plan.config_for(root) for root in plan.roots]
    assert 1 / 3 < sum(growth(one.render()) for one in configs) / (mebibytes * MIB) <= 3 / 4
    assert configs[0].fitted_settings.items() >= settings.items()
    assert misfit(settings, plan.state.topology, mebibytes * MIB) is None


@pytest.mark.parametrize("limit", [None, 64 << 30])
def test_with_room_to_spare_kiwi_keeps_its_defaults(limit):
    assert fitted({}, Engines(1, 3), limit) == {}


@pytest.mark.parametrize(
    ("settings", "count", "advice"),
    [
        ({"memory": "8GB"}, 2, "remove the setting memory"),
        ({BUFFER: str(64 * MIB)}, 2, f"remove the setting {BUFFER}"),
        ({"memory": "100MB", "share-block-cache": "no"}, 3, "remove the setting memory"),
        ({}, 64, "fewer instances"),
    ],
)
def test_what_cannot_fit_is_named(settings, count, advice):
    finding = misfit(settings, Topology(db_instance_num=count), 256 * MIB)
    assert (finding.reason, advice in finding.next_step) == ("SettingsExceedMemory", True)


@pytest.mark.parametrize(
    ("settings", "other"), [({"memory": "3GB"}, BUFFER), ({BUFFER: str(80 * MIB)}, "memory")]
)
def test_a_setting_that_leaves_the_other_next_to_nothing_is_named(settings, other):
    topology = Topology(db_instance_num=3)
    assert misfit(settings, topology, 4096 * MIB).found.endswith(f"only 1 MiB for {other}")
    assert misfit(settings | {other: str(MIB)}, topology, 4096 * MIB) is None


@pytest.mark.parametrize(
    ("limit", "former_count", "stays"),
    [
        (1 << 30, 3, True),
        (1 << 30, 4, True),
        (1 << 30, 1, False),
        (64 << 30, 1, True),
        (None, 1, True),
    ],
)
def test_a_former_share_restarts_an_engine_only_if_it_no_longer_fits(
    routed, limit, former_count, stays
):
    plan = plan_for(routed, limit)
    running = plan.config_for(next(iter(plan.roots)))
    assert plan.is_met_by(running.model_copy(update={"engine_count": former_count})) == stays


def running_growth(pod):
    return sum(growth(path.read_text()) for path in pod.run.path.glob("launch-*/kiwi.conf"))


@pytest.mark.slow
def test_a_pod_fits_its_engines_through_a_reshard_and_warns_of_a_large_cache(pod, empty_store):
    pod.env[LIMIT] = str(1024 * MIB)
    pod.start_with_store(empty_store)
    pod.await_serving()
    engines = pod.run.engine_pids
    assert 512 * MIB < running_growth(pod) <= 768 * MIB

    pod.kill_sidecar_container()
    pod.start_sidecar()
    report = pod.await_report(lambda report: report.serving and report.phase)
    assert (pod.run.engine_pids, reasons(report)) == (engines, [])

    pod.declare(reshard_topology={"db_instance_num": 6, "routing": "Redis"})
    pod.put("intent", intent(report.epoch, 6, "Redis"))
    assert pod.await_report(lambda report: report.last_reshard).last_reshard.result == "Finished"
    wait_until(lambda: len(pod.run.engine_pids) == 6, "six engines")
    assert 512 * MIB < running_growth(pod) <= 768 * MIB

    pod.declare(6, config={"memory": "8GB"})
    pod.await_warning("SettingsExceedMemory")


@pytest.mark.slow
def test_a_reshard_waits_until_its_rehearsal_fits_beside_kiwi(pod, kiwi_3):
    pod.env[LIMIT] = str(48 * MIB)
    pod.start_with_store(kiwi_3.volume)
    pod.await_serving()
    pod.put("intent", intent(pod.report().epoch, 4))
    report = pod.await_report(lambda report: report.reshard and report.reshard.progress.waiting_for)
    waiting = report.reshard.progress.waiting_for
    assert (report.phase, waiting.reason) == ("Preparing", "NotEnoughMemory")
    assert "`spec.resources`" in waiting.next_step
