import shutil

import pytest

from tests.service.pod import Pod
from tests.support.failpoints import Failpoints
from tests.support.s3 import s3_server
from tests.support.volumes import adopted, kiwi_store


@pytest.fixture(scope="session")
def kiwi_3(tmp_path_factory):
    """Only to be copied."""
    return adopted("kiwi-3", tmp_path_factory.mktemp("kiwi-3"))


@pytest.fixture
def volume(kiwi_3, tmp_path):
    return shutil.copytree(kiwi_3.volume, tmp_path / "volume")


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Of 3 instances with Redis routing. Only to be copied."""
    volume = tmp_path_factory.mktemp("redis-3") / "volume"
    kiwi_store("init", volume, "--instances", 3, "--routing", "redis")
    return volume


@pytest.fixture
def routed(empty_store, tmp_path):
    return shutil.copytree(empty_store, tmp_path / "routed")


@pytest.fixture
def failpoints(tmp_path):
    return Failpoints(tmp_path / "failpoints")


@pytest.fixture
def pod(tmp_path):
    pod = Pod(tmp_path)
    yield pod
    pod.close()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server
