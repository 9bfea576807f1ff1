"""Finds the instance count that a legacy Kiwi last wrote with, which it recorded nowhere.

Its directories show the highest count that it ever had. After a cut in the count, the last
directories are left over, and serving them again would show old values and hide new ones.
"""

from pathlib import Path

import numpy as np

from kiwi_sidecar.maintenance.census import take_census
from kiwi_sidecar.maintenance.reading import views


def likely_count(volume: Path, paths: list[str]) -> int:
    """The count that has gone the longest without a write that it would have put elsewhere."""
    last_exception = dict.fromkeys(range(len(paths), 0, -1), 0)
    with views(volume, dict.fromkeys(paths, 0)) as taken:
        for index, view in enumerate(taken):
            with view.open() as database:
                census = take_census(database)
            slots = np.flatnonzero(census.newest)
            for count, latest in last_exception.items():
                elsewhere = census.newest[slots[slots % count != index]]
                last_exception[count] = max(latest, int(elsewhere.max(initial=0)))
    return min(last_exception, key=lambda count: last_exception[count])
