import shutil

import pytest

from tests.service.pod import Pod
from tests.support.failpoints import Failpoints
from tests.support.volumes import adopted


@pytest.fixture(scope="session")
def kiwi_3(tmp_path_factory):
    """Only to be copied."""
    return adopted("kiwi-3", tmp_path_factory.mktemp("kiwi-3"))


@pytest.fixture
def volume(kiwi_3, tmp_path):
    return shutil.copytree(kiwi_3.volume, tmp_path / "volume")


@pytest.fixture
def failpoints(tmp_path):
    return Failpoints(tmp_path / "failpoints")


@pytest.fixture
def pod(tmp_path):
    pod = Pod(tmp_path)
    yield pod
    pod.close()
