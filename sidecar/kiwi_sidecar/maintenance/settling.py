"""Has RocksDB do, with no filter, whichever compactions of the vector family it finds due.

Kiwi's compaction filter gets its database handle only after the open has returned. A compaction of
the vector family that begins before then keeps the first member of each set and drops the others.
So no engine may start on an instance where one would be due.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.formats.compaction_rules import CompactionRules
from kiwi_sidecar.formats.families import VECTOR_DATA
from kiwi_sidecar.formats.manifest import read_manifest
from kiwi_sidecar.native.database import Database, Mode
from kiwi_sidecar.native.kiwi.instance import UNCOMPACTED_FAMILY_OPTIONS

_MOST_PASSES = 10


def settle_vectors(database: Database, rules: CompactionRules) -> None:
    """Then compacts that family no more."""
    database.set_options(VECTOR_DATA, disable_auto_compactions=False, **rules.options())
    database.wait_for_compactions()
    database.set_options(VECTOR_DATA, disable_auto_compactions=True)


def settle_stopped(directories: Sequence[Path], rules: CompactionRules) -> None:
    """Until a fresh open finds nothing due, since each open samples the tables' statistics anew."""
    for _ in range(_MOST_PASSES):
        if not sum(_settle(directory, rules) for directory in directories):
            return
    raise RocksError(f"compactions were still due after {_MOST_PASSES} passes")


def _settle(directory: Path, rules: CompactionRules) -> bool:
    """Returns whether any was due. The open first moves the WALs into tables, as Kiwi's would."""
    dynamic = rules.has_dynamic_levels
    families = [replace(one, has_dynamic_levels=dynamic) for one in UNCOMPACTED_FAMILY_OPTIONS]
    mode = Mode.AS_KIWI_WITH_EVERY_TABLE if rules.opens_every_table else Mode.AS_KIWI
    with Database(directory, families, mode) as database:
        before = read_manifest(directory).tables
        settle_vectors(database, rules)
        return read_manifest(directory).tables != before
