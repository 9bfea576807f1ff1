"""`kiwi-store`. Each subcommand is the `command` of the module that has its name.

A module is imported only when its command is called. That keeps short commands quick, and lets
those that need RocksDB load it before anything else loads a `libstdc++`.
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
HIDDEN_COMMANDS = ("sidecar", "router", "precompile")


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands and cmd_name in (*COMMANDS, *HIDDEN_COMMANDS):
            prepare_for_imports()
            module = importlib.import_module(f"{__name__}.{cmd_name}")
            self.add_command(output.with_json_option(module.command), cmd_name)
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
