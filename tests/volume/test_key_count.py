"""The estimate of an instance's keys, from its tables."""

from kiwi_sidecar.formats.tables import estimate_keys
from kiwi_sidecar.native.database import Database, Mode
from kiwi_sidecar.native.kiwi.instance import UNCOMPACTED_FAMILY_OPTIONS
from tests.support.volumes import data_dir, kiwi_store


def test_it_follows_flushed_writes_and_deletions_of_keys_alone(tmp_path):
    kiwi_store("init", tmp_path / "volume", "--instances", 1)
    instance = data_dir(tmp_path / "volume") / "0"
    keys = [b"key %d" % number for number in range(500)]
    with Database(instance, UNCOMPACTED_FAMILY_OPTIONS, Mode.READ_WRITE) as database:
        database.write([(family, key, b"v") for key in keys for family in (0, 1)])
        assert estimate_keys(instance) == 0
        database.flush()
        assert estimate_keys(instance) == 500
        database.write([(0, key, None) for key in keys[:120]])
        database.flush()
        assert estimate_keys(instance) == 380
        database.write([(0, key + b"absent", None) for key in keys])
        database.flush()
        assert estimate_keys(instance) == 0
