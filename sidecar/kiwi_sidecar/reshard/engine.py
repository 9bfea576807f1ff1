"""What a reshard needs from whoever runs the engine. Called from the reshard's own thread."""

from collections.abc import Collection, Mapping
from datetime import datetime
from pathlib import Path
from typing import Protocol

from kiwi_model.refusal import Finding


class EngineAway(Exception):
    """No engine can be run for now, for a reason that says nothing about the data."""


class Engine(Protocol):
    def stop(self, instances: Collection[int]) -> None:
        """Returns once the processes that hold these instances are gone, and keeps them so.

        Their requests are held first. Under Redis routing all other instances go on serving.
        Raises `EngineAway` if replies are still owed after some seconds.
        """

    def start(self, instances: Collection[int]) -> None:
        """Undoes `stop`: passes the gate, and serves the store's current layout, of which these
        instances are new. Returns once each has answered a read and clients can reach it.

        Does nothing more than that read for one that runs already. Raises `Refusal` if one does
        not serve within a deadline, and then leaves them all as `stop` does. Raises `EngineAway`
        if the store is declared stopped, or has no launcher or no router.
        """

    def release(self) -> None:
        """Undoes `stop` without waiting: the supervisor's own starts and retries resume."""

    def rehearse(self, data_dir: Path, db_instance_num: int, types: Mapping[bytes, str]) -> None:
        """Has a second engine open a throwaway clone, on loopback, and stops it again.

        Raises `Refusal` unless it starts and answers TYPE for each key as given, or `EngineAway`
        if it was killed. Several may run at once.
        """

    def spare_memory(self) -> float:
        """The bytes that the serving engines leave for rehearsals. Infinite with no limit."""

    def wants_backup(self) -> bool:
        """Whether a backup will have to run beside the worker, before the switch."""

    def wait_for_backup(self, since: datetime) -> Finding | None:
        """None if no backup is asked for, or one that began after `since` has succeeded.

        Otherwise it sees that one is under way, and says at once what it waits for.
        """
