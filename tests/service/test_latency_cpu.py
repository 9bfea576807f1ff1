"""The CPU for cutting Kiwi's wait, on its way from an option or a declaration to the router."""

import pytest
from click.testing import CliRunner

from kiwi_model.access.passwords import Passwords
from kiwi_model.protocol import Declaration
from kiwi_sidecar import limits
from kiwi_sidecar.cli import run
from kiwi_sidecar.processes.plan import ClientEndpoint, ServingPlan, StoreOptions, choose
from kiwi_sidecar.volume.store import read_state
from tests.support.serving import serving, wait_until


def given_to_router(run_directory):
    record = (run_directory.path / "entrance.json").read_text()
    return ClientEndpoint.model_validate_json(record).latency_cpu


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    """Returns the result of `run`, and the cores that it would serve with."""
    served = {}
    monkeypatch.setattr(run, "serve_locally", lambda _, one, **__: served.update(one))
    monkeypatch.setattr(limits, "CGROUP", tmp_path)
    usual = [str(tmp_path), "--instances=3", "--port=7379", "--engine=sh"]
    return lambda *more: (
        CliRunner().invoke(run.command, [*usual, *more]),
        served.get("latency_cpu"),
    )


@pytest.mark.parametrize(
    ("written", "cores"),
    [("250m", 0.25), ("0.25", 0.25), (".25", 0.25), ("2", 2), ("0", 0), ("0m", 0), ("64", 64)],
)
def test_run_takes_cores_or_millicores(invoke, written, cores):
    assert invoke(f"--latency-cpu={written}")[1] == cores


@pytest.mark.parametrize("written", ["-1", "-5m", "", "m", "half", "500M", "0,5", "nan", "1\n"])
def test_run_says_how_to_write_the_amount(invoke, written):
    result, cores = invoke(f"--latency-cpu={written}")
    assert (result.exit_code, cores) == (2, None)
    assert "--latency-cpu" in result.output and "such as 500m" in result.output


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "max 100000\n"}, 0.5),
        ({"cpu.max": "50000 100000\n"}, 0.25),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.5),
        ({"cpu/cpu.cfs_quota_us": "20000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.1),
    ],
)
def test_the_default_of_run_heeds_a_containers_quota(invoke, tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert invoke()[1] == cores


@pytest.mark.parametrize(("fields", "cores"), [({}, 0.5), ({"latency_cpu": 0.125}, 0.125)])
def test_the_table_has_the_declared_amount_or_else_the_default(volume, fields, cores):
    declaration = Declaration(topology={"db_instance_num": 3}, **fields)
    options, state = (
        StoreOptions(volume, "127.0.0.1", 7379, lambda: Passwords(current=None)),
        read_state(volume),
    )
    chosen, _ = choose(options, state, declaration, None, None)
    assert ServingPlan(volume, state, chosen).table({}).latency_cpu == cores


def test_run_gives_the_amount_to_its_router(volume):
    with serving(volume, 3, options=["--latency-cpu=125m"]) as service:
        assert given_to_router(service.run_directory) == 0.125


def test_an_edit_restarts_neither_the_router_nor_the_engine(pod, kiwi_3):
    pod.start_with_store(kiwi_3.volume)
    before = pod.await_serving(), pod.run.router_pid
    pod.declare(latency_cpu=0.125)
    wait_until(lambda: given_to_router(pod.run) == 0.125, "the new amount")
    assert (pod.run.engine_pid, pod.run.router_pid) == before
