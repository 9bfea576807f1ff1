"""`backup`, `backups` and `restore`. Each imports the code that moves files when it runs."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from pathlib import Path

import click

from kiwi_model.backup.retention import MAX_KEPT, Retention
from kiwi_model.backup.summary import CHOICE_PATTERN, BackupSummary, TransferProgress
from kiwi_model.refusal import Refusal
from kiwi_model.terminal import format_estimate
from kiwi_model.topology.model import Routing
from kiwi_sidecar import memory, paths
from kiwi_sidecar.backup.storage import Objects
from kiwi_sidecar.backup.storage.connecting import TIMEOUT_SECONDS, connect
from kiwi_sidecar.cli import options, output
from kiwi_sidecar.cli.check import describe_store
from kiwi_sidecar.volume import layout
from kiwi_sidecar.volume.store import read_state

_MAX_OWNER_LENGTH = 200


class BackupChoice(click.ParamType[str]):
    name = "id"

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> str:
        text = str(value).strip().lower().replace("t", "T").replace("z", "Z")
        if not re.fullmatch(CHOICE_PATTERN, text):
            self.fail("give an ID that `kiwi-store backups URL` lists.", param, ctx)
        return text


credentials_option = click.option(
    "--credentials",
    type=options.PATH,
    metavar="PATH",
    help="A file of AWS_ACCESS_KEY_ID=... lines, or a mounted Secret. "
    "Without it, the usual AWS variables, files and roles apply.",
)
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, 3600, min_open=True),
    default=TIMEOUT_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="How long an S3 server may be silent before a request is repeated, and for how long one "
    "that fails is repeated.",
)


@contextmanager
def _progress(
    title: str, *, as_lines: bool = False
) -> Iterator[Callable[[TransferProgress], None]]:
    with output.progress_bar(title, as_lines=as_lines) as advance:
        yield lambda one: advance(one.share, one.step if as_lines else _describe_transfer(one))


def _describe_transfer(transfer: TransferProgress) -> str:
    if transfer.done_bytes == transfer.total_bytes:
        return transfer.step
    done, total = map(output.format_bytes, (transfer.done_bytes, transfer.total_bytes))
    return f"{transfer.step}, {done} of {total}"


def _check_owner(_: click.Context, __: click.Parameter, owner: str | None) -> str | None:
    if owner is not None and not (0 < len(owner) <= _MAX_OWNER_LENGTH and owner.isprintable()):
        raise click.BadParameter(f"give 1 to {_MAX_OWNER_LENGTH} printable characters.")
    return owner


def _keep_option(rule: str, kept: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    count = click.IntRange(1, MAX_KEPT)
    return click.option(f"--keep-{rule}", rule, type=count, metavar="N", help=f"Keep {kept}.")


@click.command()
@options.volume_argument
@click.option(
    "--to",
    "url",
    metavar="URL",
    help="s3://BUCKET/PREFIX or local:///DIR. Without it, the store's sidecar makes the backup, "
    "with its own settings.",
)
@_keep_option("last", "the N newest backups")
@_keep_option("daily", "the newest backup of each of N days")
@_keep_option("weekly", "the newest backup of each of N weeks")
@_keep_option("monthly", "the newest backup of each of N months")
@click.option(
    "--owner",
    callback=_check_owner,
    metavar="NAME",
    help="Tells this volume from its copies. Only its own backups expire. [default: HOST:VOLUME]",
)
@click.option("--rate-limit", type=options.ByteSize(), help="Bytes to read a second, like 50Mi.")
@click.option("--resend", is_flag=True, help="Read and send everything, which mends stored damage.")
@credentials_option
@timeout_option
@click.option("--progress-lines", is_flag=True, hidden=True)  # for the kubectl plugin
def backup_command(
    volume: Path,
    url: str | None,
    owner: str | None,
    rate_limit: int | None,
    resend: bool,
    credentials: Path | None,
    timeout: float,
    progress_lines: bool,
    **rules: int | None,
) -> None:
    """Back up the store in VOLUME, which goes on serving. Only what is new is sent.

    A backup stays if any --keep option keeps it. With none, all stay. The last one before a
    reshard's switch stays for a week. Under a daily, weekly or monthly rule, all stay for two days.
    """
    if url is None:
        if owner or rate_limit or resend or credentials or any(rules.values()):
            raise click.UsageError(
                "Without --to, the sidecar's own settings apply. Give no others."
            )
        _ask_sidecar(volume, progress_lines)
        return

    options.reserve_memory(memory.BACKUP)
    from kiwi_sidecar.backup.backing_up import BackupOptions, back_up

    wanted = BackupOptions(owner, Retention(**rules), rate_limit, resend)
    with _progress("Backing up", as_lines=progress_lines) as on_progress:
        result = back_up(volume, connect(url, credentials, timeout), wanted, on_progress)
    made = result.backup
    output.emit(result, _describe(made.id, made.size_bytes, made.sent_bytes, result.removed))
    output.show_warnings(result.warnings)


def _ask_sidecar(volume: Path, progress_lines: bool) -> None:
    from kiwi_sidecar.cli.client.commands import back_up_as_declared

    with output.progress_bar("Backing up", as_lines=progress_lines) as advance:
        made = back_up_as_declared(volume, advance)
    output.emit(made, _describe(made.backup_id, made.size_bytes, made.sent_bytes, made.removed))


def _describe(backup_id: str, size_bytes: int, sent_bytes: int, removed: tuple[str, ...]) -> str:
    size, sent = map(output.format_bytes, (size_bytes, sent_bytes))
    made = f"Made backup {backup_id} of {size}, for which {sent} had to be sent."
    return "\n".join([made, *(f"Removed the expired backup {one}." for one in removed)])


@click.command()
@click.argument("url")
@click.option(
    "--verify",
    type=BackupChoice(),
    help="Read this backup, or this store's newest, and refuse as a restore would.",
)
@click.option("--delete", type=BackupChoice(), help="Remove this backup for good.")
@credentials_option
@timeout_option
def backups_command(
    url: str, verify: str | None, delete: str | None, credentials: Path | None, timeout: float
) -> None:
    """List the backups at URL, by store and oldest first.

    In place of URL, the volume of a running sidecar stands for wherever that sends its backups.
    """
    from kiwi_sidecar.backup import fetching
    from kiwi_sidecar.backup.archive import choose

    if verify and delete:
        raise click.UsageError("Give --verify or --delete, not both.")
    if delete and "T" not in delete:
        raise click.BadParameter("give a backup's ID, not a store's.", param_hint="--delete")
    if "://" not in url and paths.is_directory(Path(url) / layout.META):
        from kiwi_sidecar.cli.client.commands import declared_destination

        url, declared = declared_destination(Path(url).resolve())
        credentials = credentials or declared
    objects = connect(url, credentials, timeout)
    if verify:
        with _progress("Verifying") as on_progress:
            summary = fetching.verify(*choose(objects, verify), on_progress)
        output.emit({"backup": summary}, f"Every checksum of backup {summary.id} holds.")
    elif delete:
        _delete(objects, delete)
    else:
        _list(objects)


def _delete(objects: Objects, backup_id: str) -> None:
    from kiwi_sidecar.backup.archive import choose
    from kiwi_sidecar.backup.pruning import prune

    archive, _ = choose(objects, backup_id)
    removed, obstacle = prune(archive, lambda _: [backup_id])
    if obstacle and not removed:
        raise Refusal.of(obstacle)
    warnings = list(filter(None, [obstacle, objects.space_warning()]))
    output.emit({"removed": removed, "warnings": warnings}, f"Removed backup {backup_id}.")
    output.show_warnings(warnings)


def _list(objects: Objects) -> None:
    from kiwi_sidecar.backup.archive import archives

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


@click.command()
@options.volume_argument
@click.option("--from", "url", required=True, metavar="URL", help="Where the backups were sent.")
@click.option(
    "--backup",
    type=BackupChoice(),
    help="A backup's ID, or a store's ID for its newest. [default: the newest, of a sole store]",
)
@click.option("--to", type=options.INSTANCE_COUNT, help="Reshard to this number of instances.")
@click.option("--routing", type=options.ROUTING, help="Reshard to this routing.")
@credentials_option
@timeout_option
def restore_command(
    volume: Path,
    url: str,
    backup: str | None,
    to: int | None,
    routing: Routing | None,
    credentials: Path | None,
    timeout: float,
) -> None:
    """Make a new store in VOLUME, a new or empty directory, from a backup.

    VOLUME counts as empty until all is there. Repeat the command to resume.
    """
    options.reserve_memory(memory.RESTORE)
    from kiwi_sidecar.backup.restoring import RestoreOptions, restore
    from kiwi_sidecar.reshard.resharder import reshard_stopped

    wanted = RestoreOptions(backup=backup, instances=to, routing=routing)
    with _progress("Restoring") as on_progress:
        reshard = partial(reshard_stopped, on_progress=on_progress)
        objects = connect(url, credentials, timeout)
        result = restore(volume, objects, wanted, reshard, on_progress)
    state = read_state(volume)
    output.emit(
        describe_store(volume, state) | dict(result) | {"warnings": state.warnings},
        f"Restored backup {result.backup.id} as a store of {result.topology} in {volume}.",
    )
    output.show_warnings(state.warnings)
