import shutil
import tempfile
import uuid

import pytest

from tests.backup.places import Place
from tests.backup.proxy import Proxy
from tests.support.failpoints import Failpoints
from tests.support.s3 import s3_server
from tests.support.volumes import adopted


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(autouse=True)
def own_surroundings(s3, monkeypatch, tmp_path_factory):
    """No test can reach another server, or clear another's scratch directories."""
    s3.use(monkeypatch)
    scratch = str(tmp_path_factory.mktemp("tmp"))
    monkeypatch.setenv("TMPDIR", scratch)
    monkeypatch.setattr(tempfile, "tempdir", scratch)


@pytest.fixture
def bucket(s3):
    return Place(f"s3://{s3.bucket}/{uuid.uuid4().hex}/with space")


@pytest.fixture
def folder(tmp_path):
    return Place(f"local://{tmp_path}/backups")


@pytest.fixture(params=["bucket", "folder"])
def place(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def proxy(s3, monkeypatch):
    with Proxy(s3.endpoint) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        yield proxy


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """Only to be copied. It has all six types, in tables and in the WAL."""
    return adopted("kiwi-1-killed", tmp_path_factory.mktemp("original"))


@pytest.fixture
def volume(original, tmp_path):
    return shutil.copytree(original.volume, tmp_path / "volume")


@pytest.fixture
def target(tmp_path):
    return tmp_path / "restored"


@pytest.fixture
def failpoints(tmp_path, monkeypatch):
    failpoints = Failpoints(tmp_path / "failpoints")
    for name, value in failpoints.environment.items():
        monkeypatch.setenv(name, value)
    yield failpoints
    failpoints.release_all()
