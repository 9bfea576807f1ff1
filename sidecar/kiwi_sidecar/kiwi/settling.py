"""Does the vector family's due compactions, with no filter. `vector_risk` says why.

As a program it settles stopped instances: `python -m kiwi_sidecar.kiwi.settling RULES DIR...`
"""

from kiwi_sidecar.kiwi.instance import UNCOMPACTED_FAMILY_OPTIONS  # isort: skip

import json
import sys
from dataclasses import replace
from pathlib import Path

from kiwi_sidecar.kiwi.families import VECTOR_DATA
from kiwi_sidecar.kiwi.vector_risk import TABLE_LIFE_SECONDS, CompactionRules
from kiwi_sidecar.rocks import RocksError
from kiwi_sidecar.rocks.database import Database, Mode

_AGE_MARGIN = 0.9  # sooner than `is_at_risk` objects


def settle_vectors(database: Database, rules: CompactionRules) -> None:
    """Empties level 0, so that it has room for a last flush. Then compacts that family no more."""
    database.set_options(
        VECTOR_DATA,
        disable_auto_compactions=False,
        level0_file_num_compaction_trigger=1,
        periodic_compaction_seconds=int(_AGE_MARGIN * rules.periodic_seconds),
        ttl=int(_AGE_MARGIN * TABLE_LIFE_SECONDS),
    )
    database.wait_for_compactions()
    database.set_options(VECTOR_DATA, disable_auto_compactions=True)


def settle_stopped(directory: Path, rules: CompactionRules) -> None:
    """Opening it also moves what the WALs hold into tables, as Kiwi's recovery would have."""
    dynamic = rules.has_dynamic_levels
    families = [replace(one, has_dynamic_levels=dynamic) for one in UNCOMPACTED_FAMILY_OPTIONS]
    with Database(directory, families, Mode.AS_KIWI) as database:
        settle_vectors(database, rules)


if __name__ == "__main__":
    try:
        for path in sys.argv[2:]:
            settle_stopped(Path(path), CompactionRules(**json.loads(sys.argv[1])))
    except RocksError as error:
        print(error)
        sys.exit(1)
