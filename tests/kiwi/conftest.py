import pytest

from tests.support.fixtures import unpack


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    """Gives a fixture's folder by name. Only for reading."""
    folder = tmp_path_factory.mktemp("fixtures")
    return lambda name: folder / name if (folder / name).exists() else unpack(name, folder)
