from itertools import groupby
from pathlib import Path

import click

from kiwi_model.backup.summary import BackupSummary
from kiwi_model.refusal import Refusal
from kiwi_model.terminal import format_estimate
from kiwi_sidecar import paths
from kiwi_sidecar.backup import fetching
from kiwi_sidecar.backup.archive import archives, choose
from kiwi_sidecar.backup.pruning import prune
from kiwi_sidecar.backup.storage import Objects
from kiwi_sidecar.backup.storage.connecting import connect
from kiwi_sidecar.cli import output, transfers
from kiwi_sidecar.volume import layout


@click.command()
@click.argument("url")
@click.option(
    "--verify",
    type=transfers.BackupChoice(),
    help="Read this backup, or this store's newest, and refuse as a restore would.",
)
@click.option("--delete", type=transfers.BackupChoice(), help="Remove this backup for good.")
@transfers.credentials_option
@transfers.timeout_option
def command(
    url: str, verify: str | None, delete: str | None, credentials: Path | None, timeout: float
) -> None:
    """List the backups at URL, by store and oldest first.

    In place of URL, the volume of a running sidecar stands for wherever that sends its backups.
    """
    if verify and delete:
        raise click.UsageError("Give --verify or --delete, not both.")
    if delete and "T" not in delete:
        raise click.BadParameter("give a backup's ID, not a store's.", param_hint="--delete")
    if "://" not in url and paths.is_directory(Path(url) / layout.META):
        from kiwi_sidecar.cli.client.backups import declared_destination

        url, declared = declared_destination(Path(url).resolve())
        credentials = credentials or declared
    objects = connect(url, credentials, timeout)
    if verify:
        with transfers.progress("Verifying") as on_progress:
            summary = fetching.verify(*choose(objects, verify), on_progress)
        output.emit({"backup": summary}, f"Every checksum of backup {summary.id} holds.")
    elif delete:
        _delete(objects, delete)
    else:
        _list(objects)


def _delete(objects: Objects, backup_id: str) -> None:
    archive, _ = choose(objects, backup_id)
    removed, obstacle = prune(archive, lambda _: [backup_id])
    if obstacle and not removed:
        raise Refusal.of(obstacle)
    warnings = list(filter(None, [obstacle, objects.space_warning()]))
    output.emit({"removed": removed, "warnings": warnings}, f"Removed backup {backup_id}.")
    output.show_warnings(warnings)


def _list(objects: Objects) -> None:
    catalogues = [archive.catalogue() for archive in archives(objects)]
    backups = [summary for one in catalogues for summary in one.summaries]
    warnings = [finding for one in catalogues for finding in one.unreadable.values()]
    stores = groupby(backups, lambda one: one.store_id)
    text = "\n\n".join(f"Store {store_id}\n{_table(list(own))}" for store_id, own in stores)
    output.emit(
        {"backups": backups, "warnings": warnings}, text or f"{objects.location} has no backups."
    )
    output.show_warnings(warnings)


def _table(backups: list[BackupSummary]) -> str:
    rows = [("BACKUP", "BEGAN (UTC)", "INSTANCES", "ROUTING", "KEYS", "SIZE", "SENT", "OWNER")]
    rows += [
        (
            one.id,
            f"{one.started_at:%F %T}",
            str(one.topology.db_instance_num),
            one.topology.routing,
            format_estimate(one.estimated_keys),
            output.format_bytes(one.size_bytes),
            output.format_bytes(one.sent_bytes),
            one.owner if one.owner.isprintable() else repr(one.owner),
        )
        for one in backups
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
