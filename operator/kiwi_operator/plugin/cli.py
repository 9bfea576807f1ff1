"""The command line of `kubectl-kiwi`, which kubectl runs for `kubectl kiwi`."""

from importlib import import_module
from typing import Any

import click

from kiwi_operator.plugin import options, output
from kiwi_operator.plugin.output import Exit


class Command(click.Command):
    """Calls `run` in the module of its name. That is imported late, so `--help` stays quick."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += options.common()

    def invoke(self, ctx: click.Context) -> None:
        from kiwi_model.refusal import Refusal
        from kiwi_operator.plugin.kubectl import Kubectl
        from kiwi_operator.plugin.store import Store

        if name := ctx.params["store"]:
            ctx.params["store"] = Store(Kubectl(**options.kubectl_flags()), name)
        try:
            ctx.invoke(import_module(f"{__package__}.commands.{self.name}").run, **ctx.params)
        except Refusal as refusal:
            code = output.exit_status(refusal.reason)
            if output.wants_json():
                output.emit(dict(refusal.finding), "")
            else:
                heading = "Refused" if code is Exit.REFUSED else "Failed"
                output.note(output.describe(heading, refusal.finding))
            ctx.exit(code)


class Commands(click.Group):
    command_class = Command

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            output.note("\nInterrupted. What has been started in the cluster goes on.")
            ctx.exit(Exit.INTERRUPTED)


@click.group(
    cls=Commands,
    params=options.common(),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="kiwi_operator")  # by import name: two distributions have it
def kiwi() -> None:
    """Inspect, query, reshard, restart and back up Kiwi stores.

    \b
    Exit status: 0 done; 1 the cluster, the store or its pod is out of reach;
    2 bad usage; 3 refused; 4 the store is not well; 5 timed out.
    """


@kiwi.command(short_help="Show a store as its pod sees it, or list the stores.")
@options.optional_store
@options.selection
@click.option("--recorded", is_flag=True, help="Ask no pod: show what the operator last wrote.")
@options.watch
@options.timeout
def status() -> None:
    """Show store NAME as its pod sees it now, or list the stores. It needs no operator.

    With --watch, a reshard is first followed to its end.
    """


@kiwi.command(short_help="Show what a reshard would do, and change nothing.")
@options.store
@options.target
def plan() -> None:
    """Show what a reshard of NAME would move and cost, and the digest that approves it.

    With no target, it shows the plan that the spec asks for. It changes nothing.
    """


@kiwi.command(short_help="Change the number of instances, the routing or the slots.")
@options.store
@options.target
@click.option(
    "--approval",
    type=click.Choice(["Automatic", "Manual"], case_sensitive=False),
    help="With manual, the plan waits for `approve`.",
)
@click.option(
    "--approved-plan",
    callback=options.as_digest,
    metavar="DIGEST",
    help="Approve the plan that `plan` showed, and refuse if it is now another.",
)
@click.option(
    "--switch-window",
    callback=options.as_window,
    metavar="START-END",
    help="Switch only in this daily span, like 02:00-04:30, or `none`.",
)
@click.option(
    "--time-zone", callback=options.as_zone, metavar="ZONE", help="The window's. UTC at first."
)
@click.option(
    "--fold",
    is_flag=True,
    help="Move the topology to the top of the spec, and remove spec.reshard. "
    "With a target, wait for the reshard first.",
)
@options.watch
@options.timeout
@options.print_patch
def reshard() -> None:
    """Show the plan, and set spec.reshard of NAME. The store serves while its data moves.

    What is not given stays as it is, so this also changes the settings of a running reshard.
    """


@kiwi.command(short_help="Approve the plan that a reshard waits for.")
@options.store
@click.argument("digest", required=False, callback=options.as_digest)
@options.watch
@options.timeout
@options.print_patch
def approve() -> None:
    """Show the plan that the spec of NAME asks for, and approve it if it has this DIGEST.

    Without a DIGEST, it asks on the terminal.
    """


@kiwi.command(short_help="Drop a reshard that has not switched yet.")
@options.store
@options.print_patch
def abort() -> None:
    """Drop the reshard or the repair of NAME, and make the spec ask for what the store has.

    After the commit it is too late: reshard back instead.
    """


@kiwi.command(short_help="Find keys that are stored in the wrong instance.")
@options.store
@click.option(
    "--repair",
    is_flag=True,
    help="Make them reachable, by a reshard that starts at once and restarts Kiwi. "
    + options.REPAIR_CAVEAT,
)
@click.option("-w", "--watch", is_flag=True, help="Show the repair's progress.")
def audit() -> None:
    """Find keys of NAME that are stored where Kiwi never looks for them. The store goes on serving.

    The exit status is 4 if there are any left.
    """


@kiwi.command(short_help="Replace a store's pod, which also updates its sidecar.")
@options.optional_store
@click.option(
    "--outdated",
    is_flag=True,
    help="Restart every store whose sidecar is outdated, one at a time. "
    "It stops at the first that does not serve again, by default within 600 s.",
)
@options.selection
@options.watch
@options.timeout
@options.print_patch
def restart() -> None:
    """Replace the pod of NAME. The new one has the operator's current sidecar and router.

    The store does not serve in between. During a reshard, the pod is replaced once that ends.
    """


@kiwi.command(short_help="Take a backup now, or list the backups.")
@options.store
@click.option("--list", "lists", is_flag=True, help="List the backups, and take none.")
def backup() -> None:
    """Back NAME up to the URL in its spec.backup, and wait for the end.

    The store goes on serving. The sidecar uses the store's own credentials.
    """


@kiwi.command(short_help="Run a Redis command, or open a prompt.")
@options.store
@click.argument("words", metavar="[--] [COMMAND]...", nargs=-1)
@click.option(
    "--raw/--no-raw",
    default=None,
    help="Print replies as they are, or quoted. The default is to quote them on a terminal.",
)
@click.option("-x", "reads_last", is_flag=True, help="Read the last argument from standard input.")
def cli() -> None:
    """Run COMMAND in store NAME, as redis-cli would. It needs no password.

    Without a COMMAND, it reads one from each line of standard input, with a prompt on a terminal.
    Put -- before a COMMAND in which a word begins with a dash. An error reply gives exit status 3.
    """


def main() -> None:
    # On Windows, click would replace the * of `cli NAME KEYS *` with file names, and $X or ~ too.
    kiwi(prog_name="kubectl kiwi", windows_expand_args=False)
