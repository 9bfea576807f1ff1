import re
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

import click

from kiwi_model import latency_cpu
from kiwi_model.backup.location import Location
from kiwi_model.backup.retention import MAX_KEPT, Retention
from kiwi_model.command_names import check_disabled
from kiwi_model.protocol import BackupSettings, Declaration, Report
from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.settings import MAX_PASSWORD_BYTES, check_settings, parse_password
from kiwi_model.topology.model import Routing, Topology
from kiwi_sidecar.cli import options, output
from kiwi_sidecar.control.access import CertificateFiles
from kiwi_sidecar.control.backups.history import next_slot
from kiwi_sidecar.control.local import ADDRESS, serve_locally
from kiwi_sidecar.limits import cpu_limit

_KEPT = click.IntRange(1, MAX_KEPT)
# Left unresolved, since a renewal may swap a link.
_RENEWED = click.Path(path_type=Path, exists=True, dir_okay=False)


def _parse_settings(_: click.Context, __: click.Parameter, pairs: list[str]) -> dict[str, str]:
    settings: dict[str, str] = {}
    for pair in pairs:
        key, separator, value = pair.partition("=")
        if not separator or " " in key:
            raise click.BadParameter("write each setting as KEY=VALUE.")
        if settings.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} is given two values.")
    return settings


def _parse_cores(_: click.Context, __: click.Parameter, quantity: str) -> float:
    if not re.fullmatch(latency_cpu.PATTERN, quantity):
        raise click.BadParameter(f"it {latency_cpu.SPELLING}.")
    return latency_cpu.cores_of(quantity)


@click.command()
@options.volume_argument
@options.instances_option
@click.option("--port", type=options.PORT, required=True, help="On 127.0.0.1.")
@options.routing_option
@click.option("--engine", default="kiwi", metavar="PATH", help="Default: kiwi from PATH.")
@click.option("--password-file", type=click.File("rb"), help="Require this file's password.")
@click.option("--tls-cert", type=_RENEWED, help="Require TLS, with this certificate chain.")
@click.option("--tls-key", type=_RENEWED, help="Its private key.")
@click.option("--tls-client-ca", type=_RENEWED, help="Require client certificates from this CA.")
@click.option(
    "--config",
    multiple=True,
    callback=_parse_settings,
    metavar="KEY=VALUE",
    help="A Kiwi setting. May be repeated.",
)
@click.option(
    "--disable-command",
    "disabled_commands",
    multiple=True,
    metavar="NAME",
    help="Refuse this command, such as FLUSHALL. May be repeated.",
)
@click.option(
    "--latency-cpu",
    "latency_cores",
    default=latency_cpu.DEFAULT_QUANTITY,
    callback=_parse_cores,
    metavar="CPUS",
    help=f"The most to spend on cutting Kiwi's wait. Default: {latency_cpu.DEFAULT_QUANTITY}.",
)
@click.option("--metrics-port", type=options.PORT, help="Serve /metrics on it, on 127.0.0.1.")
@click.option("--backup-to", metavar="URL", help="Back up there: now, and before each switch.")
@click.option("--backup-schedule", metavar="CRON", help="And at these times.")
@click.option("--backup-time-zone", metavar="ZONE", help="That of the schedule. Default: UTC.")
@click.option("--keep-last", "last", type=_KEPT, help="Keep so many of the newest backups.")
@click.option("--keep-daily", "daily", type=_KEPT, help="Keep one for each of so many days.")
@click.option("--keep-weekly", "weekly", type=_KEPT, help="The same for weeks.")
@click.option("--keep-monthly", "monthly", type=_KEPT, help="The same for months.")
@options.log_level_option
@options.start_timeout_option
def command(
    volume: Path,
    instances: int,
    port: int,
    routing: Routing,
    engine: str,
    password_file: BinaryIO | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_client_ca: Path | None,
    config: dict[str, str],
    disabled_commands: tuple[str, ...],
    latency_cores: float,
    metrics_port: int | None,
    backup_to: str | None,
    backup_schedule: str | None,
    backup_time_zone: str | None,
    start_timeout: float,
    **kept: int | None,
) -> None:
    """Serve the store in VOLUME until interrupted, with the gate and online resharding."""
    check_settings(config)
    check_disabled(disabled_commands)
    if metrics_port == port:
        raise click.UsageError("--metrics-port must differ from --port.")
    backup = _backup_settings(backup_to, backup_schedule, backup_time_zone, Retention(**kept))
    password = parse_password(password_file.read(2 * MAX_PASSWORD_BYTES)) if password_file else None
    files = None
    if tls_cert and tls_key:
        files = CertificateFiles(tls_cert, tls_key, tls_client_ca)
    elif tls_cert or tls_key or tls_client_ca:
        raise click.UsageError("TLS needs both --tls-cert and --tls-key.")
    declared = Topology(db_instance_num=instances, routing=routing)
    context = click.get_current_context()

    def announce(report: Report) -> None:
        warnings = (*_outdated(declared, report.topology), *report.warnings)
        # Without a user, valkey-cli would send an empty name. The password is never shown.
        scheme = "rediss" if files else "redis"
        url = f"{scheme}://{'' if password is None else 'default:PASSWORD@'}{ADDRESS}:{port}"
        with context.scope(cleanup=False):
            output.show_warnings(warnings)
            output.emit(
                {
                    "serving": True,
                    "address": ADDRESS,
                    "port": port,
                    "url": url,
                    "warnings": warnings,
                },
                f"Serving {report.topology} at {url}. Ctrl-C stops it.",
            )

    disabled = tuple(name.lower() for name in disabled_commands)
    serve_locally(
        volume,
        Declaration(
            topology=declared,
            config=config,
            disabled_commands=disabled,
            backup=backup,
            tls=files is not None,
            latency_cpu=latency_cpu.within([cpu_limit()], latency_cores),
        ),
        port=port,
        engine=_find_engine(engine),
        password=password,
        read_certificate=files.certificate if files else None,
        metrics_port=metrics_port,
        start_timeout_seconds=start_timeout,
        announce=announce,
    )


def _backup_settings(
    url: str | None, schedule: str | None, time_zone: str | None, retention: Retention
) -> BackupSettings | None:
    if url is None:
        if (schedule, time_zone) != (None, None) or not retention.keeps_all:
            raise click.UsageError("The other backup options need --backup-to.")
        return None
    settings = BackupSettings(
        url=str(Location.parse(url)),
        schedule=schedule,
        time_zone="UTC" if time_zone is None else time_zone,
        retention=retention,
    )
    next_slot(settings, datetime.now(UTC))  # refuses a bad schedule or zone
    return settings


def _find_engine(name: str) -> Path:
    if found := shutil.which(name):
        return Path(found).absolute()
    raise Refusal(
        ServiceReason.ENGINE_MISSING,
        expected=f"the program {name}" + ("" if "/" in name else " on PATH"),
        found="none that can be run",
        next_step="Install Kiwi, or name it with --engine. To try things without Kiwi, "
        "use `--engine kiwi-stand-in`.",
    )


def _outdated(declared: Topology, actual: Topology | None) -> list[Finding]:
    if actual is None or actual == declared:
        return []
    return [
        Finding(
            reason=ServiceReason.TOPOLOGY_OUTDATED,
            expected=str(declared),
            found=f"that a reshard has taken the store to {actual}",
            next_step=f"It is served as it is. Next time use --instances {actual.db_instance_num} "
            f"--routing {actual.routing.lower()}.",
        )
    ]
