from contextlib import contextmanager

import pytest

from kiwi_sandbox.sandbox import Store, sandbox, scripts_directory
from tests.support.cluster import Plugin, new_namespace


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with sandbox(tmp_path_factory.mktemp("sandbox")) as running:
        yield running


@pytest.fixture
def kubectl(running):
    kubectl = new_namespace(running.plane)
    yield kubectl
    kubectl("delete", "namespace", kubectl.namespace, "--wait=false")


@pytest.fixture
def kiwi(running, kubectl):
    return Plugin(running, kubectl)


@pytest.fixture
def new_store(running, kubectl):
    def create(name="orders", **spec):
        store = Store(running, name, kubectl)
        kubectl.apply(store.manifest(**{"dbInstanceNum": 3, "storage": {"size": "1Gi"}, **spec}))
        store.wait_until_ready()
        return store

    return create


@pytest.fixture
def before_each_command(running):
    """Has pods run these lines of shell before each `kiwi-store`, the sidecar's own included."""
    wrapper = running.plane.directory / "bin" / "kiwi-store"

    def wrap(lines):
        draft = wrapper.with_suffix(".new")
        draft.write_text(f'#!/bin/sh\n{lines}\nexec "{scripts_directory()}/kiwi-store" "$@"\n')
        draft.chmod(0o755)
        draft.rename(wrapper)

    yield wrap
    wrapper.unlink(missing_ok=True)


@pytest.fixture
def operator_away(running):
    @contextmanager
    def away():
        running.operator.kill()
        try:
            yield
        finally:
            running.operator = running.start_operator()

    return away
