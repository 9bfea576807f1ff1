"""Asks RocksDB whether a compaction of the vector family is due, and settles only if one may be.

Asking needs none of Kiwi's comparators, whose loading would add half a second to a switch's pause.
"""

import os
import tempfile
from pathlib import Path

from kiwi_sidecar.files.snapshot import take_snapshot
from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.formats.compaction_rules import CompactionRules
from kiwi_sidecar.formats.families import FAMILIES, META, VECTOR_DATA
from kiwi_sidecar.formats.files import list_wals
from kiwi_sidecar.native.database import Database, Mode
from kiwi_sidecar.native.options import FamilyOptions


def may_be_due(directory: Path, rules: CompactionRules) -> bool:
    """Yes also where only a full open can tell, as when recovery has tables to add."""
    if rules.opens_every_table or any(wal.stat().st_size for wal in list_wals(directory).values()):
        return True
    families = [
        FamilyOptions(
            FAMILIES[number].name,
            comparator=0,
            bloom_filter=False,
            block_size=FAMILIES[number].block_size,
            has_dynamic_levels=rules.has_dynamic_levels,
            overrides=tuple(rules.options().items()),
        )
        for number in (META, VECTOR_DATA)
    ]
    try:
        # On links, since RocksDB could take the other families' tables for obsolete.
        with tempfile.TemporaryDirectory() as scratch:
            view = Path(scratch, "instance")
            take_snapshot(directory.absolute(), view, place_table=os.symlink, place_wal=None)
            with Database(view, families, Mode.READ_ONLY_AS_KIWI) as database:
                return database.is_compaction_pending(1)
    except (OSError, RocksError):
        return True


def settle_if_due(directories: list[Path], rules: CompactionRules) -> None:
    """The instances must be stopped."""
    if due := [directory for directory in directories if may_be_due(directory, rules)]:
        from kiwi_sidecar.maintenance.settling import settle_stopped

        settle_stopped(due, rules)
