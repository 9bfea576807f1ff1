import shutil

import pytest

from tests.support.failpoints import Failpoints
from tests.support.resharding import reshard
from tests.support.volumes import Adopted, adopted


@pytest.fixture
def failpoints(tmp_path, monkeypatch):
    """For this process and all that it starts."""
    points = Failpoints(tmp_path / "failpoints")
    for name, value in points.environment.items():
        monkeypatch.setenv(name, value)
    yield points
    points.release_all()


@pytest.fixture(params=["Kiwi", pytest.param("Redis", marks=pytest.mark.slow)])
def routing(request):
    return request.param


@pytest.fixture
def store(tmp_path):
    return adopted("kiwi-3", tmp_path)


@pytest.fixture(scope="session")
def _resharded_once(tmp_path_factory):
    store = adopted("kiwi-3", tmp_path_factory.mktemp("flushed"))
    reshard(store.volume, 2)
    return store


@pytest.fixture
def flushed_store(_resharded_once, tmp_path):
    """Two instances with every row in a table, so that no replay covers for the copy."""
    shutil.copytree(_resharded_once.volume, tmp_path / "volume")
    return Adopted(tmp_path / "volume", _resharded_once.fixture)
