"""Every failpoint of a reshard, and how to bring a serving store to it."""

import threading

from tests.support.fixtures import read_expected
from tests.support.resharding import reshard
from tests.support.volumes import adopted

# In the order in which a reshard first passes them.
BEFORE_THE_PAUSE = (
    "request-recorded",
    "entered-Preparing",
    "plan-recorded",
    "snapshot-taken",
    "entered-Copying",
    "generation-created",
    "ranges-recorded",
    "tables-written",
    "range-recorded",
    "progress-recorded",
    "snapshot-released",
    "tables-ingested",
    "entered-CatchingUp",
    "wals-synced",
    "wals-replayed",
    "generation-flushed",
    "verified",
    "entered-Switching",
)
IN_THE_PAUSE = (
    "engine-stopped",
    "drained",
    "generation-sealed",
    "commit-prepared",
    "commit-confirmed",
    "commit-fenced",
    "engine-admitted",
)
AFTER_THE_PAUSE = ("engine-started", "entered-Cleaning", "directory-removed", "finished")
OF_EVERY_RESHARD = BEFORE_THE_PAUSE + IN_THE_PAUSE + AFTER_THE_PAUSE
OF_A_SUCCESSOR = ("successor-linked",)
ROUTINGS = ("Kiwi", "Redis")
OF_A_REPAIR = ("quarantine-created", "hidden-keys-restored")
OF_A_SETBACK = ("attempt-failed", "attempt-interrupted", "failure-recorded", "spent-wals-released")


def store_for(moment, directory, routing="Kiwi"):
    """A volume, and what it holds once the reshard of `bring_to` is over."""
    is_repair = moment in OF_A_REPAIR
    store = adopted("misplaced-3-to-4" if is_repair else "kiwi-1-killed", directory)
    if routing == "Redis":
        reshard(store.volume, 4 if is_repair else 1, routing=routing)
    hidden = read_expected(store.fixture / "hidden.jsonl") if is_repair else {}
    return store.volume, store.expected | hidden


def of_every_reshard(routing):
    return OF_EVERY_RESHARD + (OF_A_SUCCESSOR if routing == "Redis" else ())


def bring_to(trial, moment, count=3, *origin, **terms):
    """Asks for a reshard, and returns when a process stands at the failpoint."""
    trial.failpoints.arm(moment)
    terms["repair"] = moment in OF_A_REPAIR
    # The call itself passes a failpoint.
    threading.Thread(target=trial.ask, args=(count, *origin), kwargs=terms, daemon=True).start()
    trial.failpoints.wait(moment)
