import contextlib
import json

import pytest

from kiwi_operator.manifests import cluster_objects
from kiwi_sandbox.processes import wait_for
from tests.support.cluster import api_server, new_namespace
from tests.support.operator import Bench, Metrics, operator_kubeconfig, start_operator, store


@pytest.fixture(scope="package")
def plane(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster"), cluster_objects()) as plane:
        misspelt = json.dumps(store(misspelt=True))
        trial = "apply", "--dry-run=server", "--filename=-"
        wait_for("the policies", lambda: plane.kubectl.attempt(*trial, stdin=misspelt).returncode)
        yield plane


@pytest.fixture(scope="package")
def kubeconfig(plane, tmp_path_factory):
    return operator_kubeconfig(plane, tmp_path_factory.mktemp("operator") / "kubeconfig")


@pytest.fixture(scope="module")
def metrics():
    return Metrics()


@pytest.fixture(scope="module")
def operator(kubeconfig, metrics, tmp_path_factory):
    log = tmp_path_factory.mktemp("operator") / "operator.log"
    with start_operator(kubeconfig, log, metrics.option) as operator:
        yield operator
        operator.check_running()
    assert "Traceback" not in operator.log.read_text()


@pytest.fixture
def new_bench(plane):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(Bench(new_namespace(plane), plane)))


@pytest.fixture
def bench(operator, new_bench):
    return new_bench()
