import contextlib

import pytest

from kiwi_operator.manifests import cluster_objects
from tests.support.cluster import api_server, new_namespace
from tests.support.operator import Bench, operator_kubeconfig, start_operator


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster"), cluster_objects()) as plane:
        yield plane


@pytest.fixture(scope="module")
def kubeconfig(plane, tmp_path_factory):
    return operator_kubeconfig(plane, tmp_path_factory.mktemp("operator") / "kubeconfig")


@pytest.fixture(scope="module")
def operator(kubeconfig):
    with start_operator(kubeconfig, kubeconfig.with_name("operator.log")) as operator:
        yield operator
        operator.check_running()
    assert "Traceback" not in operator.log.read_text()


@pytest.fixture
def new_bench(plane):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(Bench(new_namespace(plane))))


@pytest.fixture
def bench(operator, new_bench):
    return new_bench()
