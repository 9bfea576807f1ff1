"""`kiwi-store`. A command parses its options, calls the package that does the work, and prints.

A module is imported only when one of its commands is called, which keeps short commands quick.
Results go through `output`. A command that a running sidecar has to carry out goes through
`client`. A `Refusal` from any depth is printed here, and gives the exit status 3.
"""

import importlib
from typing import Any

import click

from kiwi_sidecar.cli import output
from kiwi_sidecar.limits import prepare_for_imports

COMMANDS = {
    "init": "Create a store.",
    "adopt": "Take over a plain Kiwi data directory.",
    "run": "Serve a store without Kubernetes.",
    "status": "Show a store's manifest and phase.",
    "check": "Refuse unless a store is whole and has the given topology.",
    "reshard": "Change the topology, or resume or abort a change.",
    "compact": "Free the space of rows that were deleted or have moved away.",
    "audit": "Find keys that are stored in the wrong instance.",
    "quarantine": "List or export the keys in a store's quarantine.",
    "accept": "Accept a loss or a deliberate restore, so that a refused store may start.",
    "backup": "Copy a store, serving or not, to a directory or to S3.",
    "backups": "List the backups at a URL.",
    "restore": "Fill an empty volume from a backup.",
    "dump": "Print every live key.",
}
HIDDEN_COMMANDS = ("sidecar", "router", "connect", "precompile")
# These are `NAME_command` in a shared module. Any other is `command` in the module of its name.
_SHARED_MODULES = {
    **dict.fromkeys(("init", "adopt"), "create"),
    **dict.fromkeys(("check", "accept"), "check"),
    **dict.fromkeys(("reshard", "compact"), "reshard"),
    **dict.fromkeys(("backup", "backups", "restore"), "backup"),
    **dict.fromkeys(("dump", "quarantine"), "dump"),
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands and cmd_name in (*COMMANDS, *HIDDEN_COMMANDS):
            prepare_for_imports()
            shared = _SHARED_MODULES.get(cmd_name)
            module = importlib.import_module(f"{__name__}.{shared or cmd_name}")
            command = getattr(module, f"{cmd_name}_command" if shared else "command")
            self.add_command(output.with_json_option(command), cmd_name)
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        from kiwi_model.refusal import Refusal
        from kiwi_sidecar.failures import as_refusals

        try:
            with as_refusals():
                return super().invoke(ctx)
        except Refusal as refusal:
            output.show_refusal(refusal.finding)
            ctx.exit(output.EXIT_REFUSED)


@click.group("kiwi-store", cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kiwi-operator")
def main() -> None:
    """Create, check, serve and reshard the volume of a Kiwi store.

    Every command takes --json. The exit status is 0 on success, 2 on bad usage and 3 on a refusal.
    """
