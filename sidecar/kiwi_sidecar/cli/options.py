"""Arguments and options that several commands share."""

import os
import re
from pathlib import Path
from typing import get_args

import click

from kiwi_model.environment import LogLevel, for_log_level
from kiwi_model.topology.model import MAX_INSTANCES, Routing
from kiwi_sidecar import memory

INSTANCE_COUNT = click.IntRange(1, MAX_INSTANCES)
PORT = click.IntRange(1024, 65535)  # Kiwi takes no lower one
PATH = click.Path(path_type=Path, resolve_path=True, readable=False)
DIRECTORY = click.Path(path_type=Path, exists=True, file_okay=False, resolve_path=True)
ROUTING = click.Choice(Routing, case_sensitive=False)


class ByteSize(click.ParamType[int]):
    """As in Kubernetes, `M` is a million and `Mi` is 2**20. A final `B` and the case are free."""

    name = "size"

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> int:
        match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", str(value).lower())
        size = 0
        if match:
            power = "kmgt".index(match[2]) + 1 if match[2] else 0
            size = int(float(match[1]) * (1024 if match[3] else 1000) ** power)
        if size < 1:
            self.fail(f"{value!r} is not a size above zero, such as 50Mi or 200MB.", param, ctx)
        return size


def reserve_memory(need: memory.Need) -> None:
    """Until the command ends. Call it before importing RocksDB, which is much of the need."""
    click.get_current_context().with_resource(memory.reserved(need))


def _pass_on_log_level(_: click.Context, __: click.Parameter, level: LogLevel | None) -> None:
    """To this process and all that it starts, as a pod's template does."""
    if level:
        os.environ.update(for_log_level(level))


log_level_option = click.option(
    "--log-level",
    type=click.Choice(get_args(LogLevel), case_sensitive=False),
    callback=_pass_on_log_level,
    expose_value=False,
    help="For Kiwi, the router and this command. Default: error for Kiwi, otherwise info.",
)
run_dir_option = click.option(
    "--run-dir", type=DIRECTORY, required=True, help="Shared by the pod's containers."
)
volume_argument = click.argument("volume", type=PATH)
instances_option = click.option(
    "--instances", type=INSTANCE_COUNT, required=True, help="The number of RocksDB instances."
)
routing_option = click.option(
    "--routing",
    type=ROUTING,
    default=Routing.KIWI,
    show_default="kiwi",
    help="How a key finds its instance.",
)
start_timeout_option = click.option(
    "--start-timeout",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=120,
    show_default=True,
    metavar="SECONDS",
    help="How long the engine may take to answer. It doubles after each failure.",
)
