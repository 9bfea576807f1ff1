import uuid

import pytest

from kiwi_sidecar.metadata import medium_at
from tests.metadata.policies import POLICIES
from tests.support.s3 import s3_server


@pytest.fixture(scope="session")
def running_s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(running_s3, monkeypatch):
    running_s3.use(monkeypatch)
    return running_s3


@pytest.fixture
def s3_url(s3):
    return f"s3://{s3.bucket}/{uuid.uuid4()}"


@pytest.fixture
def memory_url():
    return f"memory:{uuid.uuid4()}"


@pytest.fixture
def local_url(tmp_path):
    return f"local://{tmp_path}/meta"


@pytest.fixture(params=["memory", "local", "s3"])
def medium(request):
    return medium_at(request.getfixturevalue(f"{request.param}_url"))


@pytest.fixture(params=POLICIES)
def policy(request):
    return request.param
