from contextlib import closing

import pytest

from kiwi_sandbox.sandbox import sandbox
from tests.support.anchors import Orders

pytest.register_assert_rewrite("tests.end_to_end.walk")


@pytest.fixture(scope="package")
def running(tmp_path_factory):
    with sandbox(tmp_path_factory.mktemp("a sandbox")) as running:
        yield running


@pytest.fixture
def unapplied(running):
    with closing(Orders(running)) as store:
        yield store


@pytest.fixture
def elsewhere(running):
    """A second unapplied store, in another namespace."""
    with closing(Orders(running)) as store:
        yield store


@pytest.fixture
def store(unapplied):
    """New, with three instances and a few keys."""
    unapplied.apply(dbInstanceNum=3)
    unapplied.wait_until_ready()
    unapplied.write_keys()
    return unapplied
