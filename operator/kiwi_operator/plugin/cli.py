"""`kubectl-kiwi`, which kubectl runs for `kubectl kiwi`."""

from typing import Any

import click

from kiwi_operator.plugin import options, output
from kiwi_operator.plugin.commands import (
    abort,
    approve,
    audit,
    backup,
    plan,
    reshard,
    restart,
    status,
)
from kiwi_operator.plugin.failure import Exit, Failure


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Failure as failure:
            if output.wants_json():
                output.emit(failure.finding, "")
            else:
                heading = "Refused" if failure.exit is Exit.REFUSED else "Failed"
                output.note(output.describe(heading, failure.finding))
            ctx.exit(failure.exit)
        except KeyboardInterrupt:
            output.note("\nInterrupted. What has been started in the cluster goes on.")
            ctx.exit(Exit.INTERRUPTED)


@click.group(
    cls=Commands,
    params=options.common(),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="kiwi-operator")
def kiwi() -> None:
    """Inspect, reshard, restart and back up Kiwi stores.

    \b
    Exit status: 0 done; 1 the cluster, the store or its pod is out of reach;
    2 bad usage; 3 refused; 4 the store is not well; 5 timed out.
    """


for module in (status, plan, reshard, approve, abort, audit, restart, backup):
    module.command.params += options.common()
    kiwi.add_command(module.command)


def main() -> None:
    kiwi(prog_name="kubectl kiwi")
