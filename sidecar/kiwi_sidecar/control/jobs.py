"""The control process's work that needs RocksDB or S3. `run` has a child do it."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from kiwi_model.backup.summary import BackupResult, TransferProgress
from kiwi_model.protocol import BackupSettings, RestoreSource
from kiwi_model.refusal import Refusal
from kiwi_model.topology.model import Topology
from kiwi_sidecar import jobs, memory
from kiwi_sidecar.failures import as_refusals

OnProgress = Callable[[TransferProgress], None]


def run(
    name: str,
    job: jobs.Job[TransferProgress, jobs.Result],
    on_progress: OnProgress,
    *,
    if_it_dies: str,
    is_cancelled: Callable[[], bool],
    environment: Mapping[str, str],
) -> jobs.Result:
    """Raises `jobs.Cancelled`, the job's own `Refusal`, or one with the reason `if_it_dies`."""
    try:
        return jobs.run(
            name,
            partial(_with_refusals, job),
            on_progress,
            is_cancelled=is_cancelled,
            raises=(Refusal,),
            environment=environment,
        )
    except jobs.Died as death:
        raise Refusal(
            if_it_dies,
            expected=f"the sidecar's {name} process to finish",
            found=f"that {death}",
            next_step="Read the sidecar's log, and check its memory limit. It will try again.",
        ) from None


def _with_refusals(
    job: jobs.Job[TransferProgress, jobs.Result], on_progress: OnProgress
) -> jobs.Result:
    with as_refusals():
        return job(on_progress)


def init(volume: Path, topology: Topology, former: tuple[Topology, ...], _: OnProgress) -> None:
    from kiwi_sidecar.maintenance import create

    create.init(volume.resolve(), topology, former)


def adopt(volume: Path, source: Path, instances: int, _: OnProgress) -> None:
    from kiwi_sidecar.maintenance import adoption

    adoption.adopt(volume, source, instances=instances)


@memory.reserved(memory.RESTORE)
def restore(
    volume: Path,
    topology: Topology,
    former: tuple[Topology, ...],
    source: RestoreSource,
    credentials: Path | None,
    on_progress: OnProgress,
) -> None:
    from kiwi_sidecar.backup import restoring
    from kiwi_sidecar.backup.storage.connecting import connect
    from kiwi_sidecar.reshard.resharder import reshard_stopped

    options = restoring.RestoreOptions(
        backup=source.backup_id,
        instances=topology.db_instance_num,
        routing=topology.routing,
        former=former,
    )
    restoring.restore(
        volume.resolve(),
        connect(source.url, credentials),
        options,
        partial(reshard_stopped, on_progress=on_progress),
        on_progress,
        keep_download=True,  # or a damaged backup would be fetched anew at each retry
    )


@memory.reserved(memory.BACKUP)
def back_up(
    volume: Path, settings: BackupSettings, credentials: Path | None, on_progress: OnProgress
) -> BackupResult:
    from kiwi_sidecar.backup import backing_up
    from kiwi_sidecar.backup.storage.connecting import connect

    options = backing_up.BackupOptions(settings.owner, settings.retention)
    return backing_up.back_up(volume, connect(settings.url, credentials), options, on_progress)
