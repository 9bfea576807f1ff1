from collections.abc import Callable
from pathlib import Path

import click

from kiwi_model.backup.retention import MAX_KEPT, Retention
from kiwi_sidecar.backup.storage.connecting import connect
from kiwi_sidecar.cli import options, output, transfers

_MAX_OWNER_LENGTH = 200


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
    "on its own terms.",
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
@transfers.credentials_option
@transfers.timeout_option
@transfers.progress_lines_option
def command(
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

    from kiwi_sidecar.backup.backing_up import BackupOptions, back_up

    terms = BackupOptions(owner, Retention(**rules), rate_limit, resend)
    with transfers.progress("Backing up", as_lines=progress_lines) as on_progress:
        result = back_up(volume, connect(url, credentials, timeout), terms, on_progress)
    made = result.backup
    output.emit(result, _describe(made.id, made.size_bytes, made.sent_bytes, result.removed))
    output.show_warnings(result.warnings)


def _ask_sidecar(volume: Path, progress_lines: bool) -> None:
    from kiwi_sidecar.cli.client.backups import back_up_as_declared

    with transfers.advancing("Backing up", as_lines=progress_lines) as advance:
        made = back_up_as_declared(volume, advance)
    output.emit(made, _describe(made.backup_id, made.size_bytes, made.sent_bytes, made.removed))


def _describe(backup_id: str, size_bytes: int, sent_bytes: int, removed: tuple[str, ...]) -> str:
    size, sent = map(output.format_bytes, (size_bytes, sent_bytes))
    made = f"Made backup {backup_id} of {size}, for which {sent} had to be sent."
    return "\n".join([made, *(f"Removed the expired backup {one}." for one in removed)])
