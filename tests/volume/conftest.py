import shutil

import pytest

from kiwi_sidecar.volume.records import describe_instance
from tests.support.volumes import adopted, data_dir
from tests.volume.harm import set_instances


@pytest.fixture(scope="session")
def lived_in(tmp_path_factory):
    """A store whose RocksDB files are just as real Kiwi left them, with many WALs each."""
    store = adopted("kiwi-3", tmp_path_factory.mktemp("lived-in"))
    for directory in data_dir(store.volume).glob("[0-9]"):
        for path in directory.glob("[!_]*"):
            path.unlink()
        for path in (store.fixture / "data" / directory.name).glob("[!_]*"):
            shutil.copy(path, directory)
    set_instances(store.volume, lambda record: describe_instance(store.volume, record.path))
    return store


@pytest.fixture
def volume(lived_in, tmp_path):
    return shutil.copytree(lived_in.volume, tmp_path / "volume")
