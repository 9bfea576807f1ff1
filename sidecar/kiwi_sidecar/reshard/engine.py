"""What a reshard needs from whoever runs the engine. Called from the reshard's own thread."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol


class Engine(Protocol):
    def stop(self) -> None:
        """Returns once the process is gone. Nothing starts it again before `start`."""

    def start(self) -> None:
        """Undoes `stop`: passes the gate, starts the engine on the store's current layout, and
        returns once it has answered a read.

        Does nothing more than that read if the engine runs already. If the store is declared
        stopped, waits for nothing and starts nothing. Raises `Refusal` if the engine does not
        serve within a deadline, and then leaves it as `stop` does.
        """

    def release(self) -> None:
        """Undoes `stop` without waiting: the supervisor's own starts and retries resume."""

    def rehearse(self, data_dir: Path, db_instance_num: int, types: Mapping[bytes, str]) -> None:
        """Has a second engine open a throwaway clone, on loopback, and stops it again.

        Raises `Refusal` unless it starts and answers TYPE for each key as given.
        """
