import os
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from kiwi_sandbox.tools import find_engine
from tests.kubelet import images
from tests.kubelet.cluster import Cluster, local_cluster, named_cluster
from tests.kubelet.programs import attempt, run
from tests.kubelet.release import CHECKOUT, Release
from tests.kubelet.store import Store

RELEASE_0_2_0 = "be6172027093c000783ebb1f73f1b31a899ad8fc"
CLUSTER = pytest.StashKey[Cluster]()


def pytest_collection_modifyitems(items):
    """The upgrade comes first, so that the earlier release meets an empty cluster."""
    items.sort(key=lambda item: item.path != Path(__file__).with_name("test_upgrading.py"))


@pytest.fixture(scope="session")
def previous_source(tmp_path_factory):
    """What the upgrade starts from. This tree, under another tag, if the release is not here."""
    revision = os.environ.get("E2E_UPGRADE_FROM")
    if not revision:
        revision = RELEASE_0_2_0
        if attempt("git", "-C", CHECKOUT, "cat-file", "-e", revision).returncode:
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
