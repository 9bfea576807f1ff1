"""Two operators and one Lease."""

import signal
import subprocess
from typing import NamedTuple

import pytest

from kiwi_sandbox.network import usable_port
from kiwi_sandbox.processes import python_environment
from tests.support.operator import OPERATOR, Metrics, fetch, process_of, start_operator

LEASE = "--lease=default/kiwi-operator"


class Candidate(NamedTuple):
    metrics: Metrics
    health_url: str

    @classmethod
    def new(cls):
        return cls(Metrics(), f"http://127.0.0.1:{usable_port('127.0.0.1')}/healthz")

    def options(self, seconds):
        health = f"--health-url={self.health_url}"
        return LEASE, f"--lease-seconds={seconds}", self.metrics.option, health

    def leads(self):
        return self.metrics("leader") == 1

    def is_live(self):
        return fetch(self.health_url)


@pytest.mark.slow
def test_a_standby_does_nothing_until_the_leader_hangs_or_hands_over(
    plane, kubeconfig, new_bench, tmp_path
):
    bench, first, second = new_bench(), Candidate.new(), Candidate.new()
    with start_operator(kubeconfig, tmp_path / "first", *first.options(6)) as one:
        bench.serve()
        # So long that only a handover can end its turn.
        with start_operator(kubeconfig, tmp_path / "second", *second.options(3600)) as other:
            bench.until("the standby to be live", second.is_live)
            bench.apply(config={"timeout": 1})
            bench.until_condition("Reconciling", "Settled")
            assert (first.leads(), second.leads()) == (True, False)
            assert second.metrics("passes_total", result="ok") == 0
            assert second.metrics("store_ready") is None

            process_of(one).send_signal(signal.SIGSTOP)
            bench.apply(config={"timeout": 2})
            bench.until_condition("Reconciling", "Settled")
            assert second.leads()

            process_of(one).send_signal(signal.SIGCONT)
            bench.until("the old leader to stand down", lambda: first.metrics("leader") == 0)
            passes = first.metrics("pass_duration_seconds_count")
            bench.apply(config={"timeout": 3})
            bench.until_condition("Reconciling", "Settled")
            assert first.metrics("pass_duration_seconds_count") == passes > 0
            assert (first.metrics("store_ready"), bool(first.is_live())) == (None, True)

            process_of(other).terminate()
            bench.until("the handover", first.leads)
            bench.apply(config={"timeout": 4})
            bench.until_condition("Reconciling", "Settled")
    assert plane.kubectl.get("lease", "kiwi-operator")["spec"]["leaseTransitions"] >= 2
    assert "Traceback" not in one.log.read_text() + other.log.read_text()


@pytest.mark.parametrize(
    ("option", "status", "message"),
    [
        ("--lease=default/another", 3, "ClusterUnusable: expected to use Lease default/another"),
        ("--lease=kiwi-operator", 2, "a namespace and a name"),
        ("--metrics-url=8081", 2, "a host and a port"),
    ],
)
def test_an_option_that_cannot_work_is_refused_at_the_start(kubeconfig, option, status, message):
    command = [OPERATOR, "run", f"--kubeconfig={kubeconfig}", option]
    result = subprocess.run(command, env=python_environment(), capture_output=True, text=True)
    assert (result.returncode, message in result.stderr) == (status, True)
