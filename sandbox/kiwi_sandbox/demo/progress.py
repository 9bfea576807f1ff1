"""A reshard's status as it changes: a line for each step, and on a terminal a bar."""

from collections.abc import Sequence

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from kiwi_operator.resource.status import Status
from kiwi_sandbox.demo.writers import Writer
from kiwi_sandbox.screen import console, say


class ReshardProgress(Progress):
    def __init__(self, writers: Sequence[Writer]) -> None:
        super().__init__(
            TextColumn("   {task.description:<10}"),
            BarColumn(bar_width=24),
            TaskProgressColumn(),
            TextColumn("{task.fields[figures]}", style="dim"),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self._writers = writers
        self._task = self.add_task("", total=100, figures="")
        self._stage = ("", "")

    def show(self, status: Status) -> None:
        if status.reshard is None or status.phase is None:
            return
        writes = sum(writer.acknowledged for writer in self._writers)
        figures = f"{status.reshard.rows_copied:,} rows copied, {writes:,} writes"
        if status.reshard.step not in ("", status.phase.lower()):
            figures += f"; {status.reshard.step}"
        self.update(
            self._task, description=status.phase, completed=status.reshard.percent, figures=figures
        )
        if self._stage != (stage := (status.phase, status.reshard.step)):
            self._stage = stage
            say(f"{status.phase:<10} {status.reshard.percent:>3}%  {figures}")
