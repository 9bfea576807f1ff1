import json
from pathlib import Path

import click

from kiwi_model.state import StoreState
from kiwi_sidecar.cli import options, output
from kiwi_sidecar.cli.dump import print_text, started
from kiwi_sidecar.maintenance.dump import dump_quarantine
from kiwi_sidecar.native.kiwi.entries import Text, parse_entries
from kiwi_sidecar.volume.store import on_current_state

STATUSES = ("hidden", "superseded")


@click.command()
@click.argument("action", type=click.Choice(["list", "export"]))
@options.volume_argument
@click.option("--only", type=click.Choice(STATUSES), help="Leave out the other kind.")
def command(action: str, volume: Path, only: str | None) -> None:
    """List the keys in VOLUME's quarantine, or export them with their values as `dump` does.

    A hidden key was stored in the wrong instance and moved here by a reshard. `audit --repair`
    brings it back. A superseded key is a hidden copy that lost to a reachable one in a repair.
    """

    def take(state: StoreState) -> dict[str, Text]:
        paths = dict(zip(STATUSES, (state.hidden, state.superseded), strict=True))
        wanted = [only] if only else STATUSES
        return {status: started(dump_quarantine(volume, paths[status])) for status in wanted}

    quarantine = on_current_state(volume, take)
    if action == "export":
        for text in quarantine.values():
            print_text(text)
        return
    keys = [
        {"status": status, "type": entry["type"], "key": entry["key"]}
        for status, text in quarantine.items()
        for entry in parse_entries(text)
    ]
    lines = [f"{one['status']:<11}{one['type']:<10}{json.dumps(one['key'])}" for one in keys]
    output.emit({"keys": keys}, "\n".join(lines) or "The quarantine holds no such key.")
