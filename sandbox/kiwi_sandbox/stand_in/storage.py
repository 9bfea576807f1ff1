"""Opens or creates the instances, and finds the one that holds a key."""

from dataclasses import dataclass

from kiwi_model.topology.hashing import kiwi_slot
from kiwi_sandbox.stand_in.config import Config, Layout, storage_refusal
from kiwi_sidecar.formats import RocksError, families
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest
from kiwi_sidecar.native import checked, string_array
from kiwi_sidecar.native.database import Database, Mode
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.instance import create_data_root, open_instance


@dataclass
class Instance:
    database: Database
    manifest: InstanceManifest

    def take_generation(self) -> int:
        """For a new vector set. It is on disk before any row carries it."""
        generation = self.manifest.next_generation
        self.manifest = self.manifest.model_copy(update={"next_generation": generation + 1})
        self.manifest.write(self.database.path)
        return generation


class Storage:
    def __init__(self, config: Config, layout: Layout | None) -> None:
        root, count = config.data_dir, config.db_instance_num
        self.instances: list[Instance] = []
        try:
            layout = layout or Layout(create_data_root(root, count))
            for manifest in layout.instances:
                database = open_instance(root / str(manifest.instance_id), Mode.READ_WRITE)
                self.instances.append(Instance(database, manifest))
                _tune(database, config.family_options)
                if layout.was_upgraded:
                    _check_vector_rows(database, manifest.storage_incarnation)
        except (OSError, RocksError) as error:
            self.close()
            raise storage_refusal(root, count, error) from None

    def instance_of(self, key: bytes) -> Instance:
        return self.instances[kiwi_slot(key) % len(self.instances)]

    def close(self) -> None:
        """Flushes nothing: as with Kiwi, recent writes stay in the WAL alone."""
        for instance in self.instances:
            instance.database.close()


def _tune(database: Database, options: dict[str, str]) -> None:
    if options:
        names = string_array([name.encode() for name in options])
        settings = string_array([setting.encode() for setting in options.values()])
        for family in database.family_handles:
            checked("set_options_cf", database.handle, family, len(options), names, settings)


def _check_vector_rows(database: Database, incarnation: int) -> None:
    """Kiwi refuses these leftovers, but only in a directory that it once upgraded."""
    for row, _ in list(database.rows(families.VECTOR_DATA)):
        key = rows.user_key_of(families.VECTOR_DATA, row)
        meta = database.get(families.META, rows.meta_key(key))
        if (
            rows.incarnation_of_row(row, len(row)) != incarnation
            or not meta
            or meta[0] != rows.VECTOR_SET
        ):
            raise RocksError(f"{database.path} has vector rows of {key!r} but no such vector set")
