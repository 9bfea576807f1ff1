import os
from contextlib import ExitStack, suppress

import pytest

from kiwi_sandbox.engine import find_engine
from tests.kubelet import images
from tests.kubelet.cluster import Cluster, local_cluster, named_cluster
from tests.kubelet.programs import run
from tests.kubelet.release import CHECKOUT, Release
from tests.kubelet.store import Store

CLUSTER = pytest.StashKey[Cluster]()


@pytest.fixture(scope="session")
def previous_source(tmp_path_factory):
    """What the upgrade starts from. By default this tree, under another tag."""
    if not (revision := os.environ.get("E2E_UPGRADE_FROM")):
        return CHECKOUT
    source = tmp_path_factory.mktemp("previous")
    run("git", "-C", CHECKOUT, "archive", f"--output={source}.tar", revision)
    run("tar", "-xf", f"{source}.tar", "-C", source)
    return source


@pytest.fixture(scope="session")
def cluster(request, tmp_path_factory, previous_source):
    directory = tmp_path_factory.mktemp("e2e")
    archive = images.build_all(CHECKOUT, previous_source, directory)
    if kubeconfig := os.environ.get("E2E_KUBECONFIG"):
        running = named_cluster(kubeconfig, archive, directory)
    else:
        running = local_cluster(archive, directory)
    with running as cluster:
        archive.unlink()
        request.config.stash[CLUSTER] = cluster
        yield cluster


@pytest.fixture(scope="session")
def release(cluster):
    # Always the same namespace: the CRD outlives a run, and Helm takes it back only from there.
    release = Release(cluster.restricted_namespace("e2e-operator"))
    yield release
    release.uninstall()


@pytest.fixture(scope="module")
def operator(release):
    release.install()
    return release


@pytest.fixture(scope="module")
def new_store(cluster):
    """Gives stores that are yet to be created, each in a namespace of its own."""
    with ExitStack() as stack:
        yield lambda purpose: Store(stack.enter_context(cluster.temporary_namespace(purpose)))


@pytest.fixture
def note(capsys):
    """Shows a figure even when the test passes."""

    def show(text):
        with capsys.disabled():
            print(f"\n    {text}, with {find_engine().description}")

    return show


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when != "teardown" and CLUSTER in item.config.stash:
        with suppress(AssertionError):  # the cluster may be what has failed
            report.sections.append(("The cluster", item.config.stash[CLUSTER].describe()))
    return report
