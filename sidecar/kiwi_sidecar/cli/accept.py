from pathlib import Path

import click

from kiwi_model.reasons import VolumeReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar.cli import options, output
from kiwi_sidecar.maintenance.accept import DataLoss, accept, survey


def _describe(losses: list[DataLoss]) -> str:
    return "\n".join(
        f"{loss.path}: {loss.reason}, found {loss.found}\n  Gives up: {loss.gives_up}"
        for loss in losses
    )


@click.command()
@options.volume_argument
@click.option("--yes", is_flag=True, help="Go ahead. Without it, nothing changes.")
def command(volume: Path, yes: bool) -> None:
    """Accept a loss or a deliberate restore, so that a refused store may start.

    It says what that gives up. Damaged files are moved to VOLUME/set-aside, never deleted.
    """
    losses = accept(volume) if yes else survey(volume)
    if losses and not yes:
        raise Refusal(
            VolumeReason.LOSS_NOT_CONFIRMED,
            expected="--yes before anything is given up",
            found=f"these faults:\n{_describe(losses)}".removesuffix("."),
            next_step="Copy the volume if you can, then run this again with --yes.",
        )
    text = f"{_describe(losses)}\nThe store may start." if losses else "There is nothing to accept."
    output.emit({"accepted": losses}, text)
