"""Fills an empty volume from a backup, whole or not at all.

Files are fetched, and resharded if need be, in `work/`. Only then is a store created of them, as
`maintenance.create` does it. Nothing here opens them as Kiwi would.
"""

import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from pydantic import ValidationError

from kiwi_model.backup.summary import RestoreResult, TransferProgress
from kiwi_model.reasons import BackupReason
from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import Origin, ReshardRequest
from kiwi_model.state import StoreState
from kiwi_model.topology.model import Frozen, Routing, Topology
from kiwi_model.topology.plans import target_placement
from kiwi_sidecar import durable, paths
from kiwi_sidecar.backup import fetching, locks
from kiwi_sidecar.backup.archive import FAULTS, choose
from kiwi_sidecar.backup.download import Download
from kiwi_sidecar.backup.storage import Objects
from kiwi_sidecar.backup.storage.tasks import OnProgress, unreported
from kiwi_sidecar.backup.stored import Index
from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.files.pins import BACKUP_FLOOR
from kiwi_sidecar.formats.manifest import read_manifest, with_database_id
from kiwi_sidecar.maintenance.create import creating, install
from kiwi_sidecar.volume import layout
from kiwi_sidecar.volume.store import read_state

# Takes a stopped store to the end of a reshard, or raises `Refusal`.
Reshard = Callable[[Path, ReshardRequest], None]


class RestoreOptions(Frozen):
    """What is not given stays as the backup has it."""

    backup: str | None = None
    instances: int | None = None
    routing: Routing | None = None
    former: tuple[Topology, ...] = ()

    def request_for(self, found: Topology) -> ReshardRequest:
        count, routing = self.instances or found.db_instance_num, self.routing or found.routing
        target = Topology(db_instance_num=count, routing=routing)
        return ReshardRequest(target=target, origin=Origin.COMMAND)


class _Receipt(Frozen):
    url: str
    wish: RestoreOptions  # its name on the volume
    result: RestoreResult


def restore(
    volume: Path,
    objects: Objects,
    options: RestoreOptions,
    reshard: Reshard,
    on_progress: OnProgress = unreported,
    *,
    keep_download: bool = False,
) -> RestoreResult:
    """`keep_download` is for a caller that retries after any refusal, also of a damaged backup."""
    download, url = Download(volume.absolute()), str(objects.location)
    if result := _finished_before(download, url, options):
        with suppress(FileNotFoundError):
            (download.volume / layout.UNFINISHED).rmdir()
    else:
        with creating(download.volume) as staging:
            try:
                state, result = _stage(download, staging, objects, options, reshard, on_progress)
            except Refusal as refusal:
                if refusal.reason in FAULTS and not keep_download:  # no retry would get further
                    download.discard()
                raise
            receipt = _Receipt(url=url, wish=options, result=result)
            durable.replace_file(download.receipt, receipt.model_dump_json().encode())
            failpoint("restore-staged")
            on_progress(TransferProgress(step="syncing", done_bytes=1, total_bytes=1))
            install(staging, state)
        failpoint("restore-committed")
    download.discard()
    return result


def _finished_before(download: Download, url: str, options: RestoreOptions) -> RestoreResult | None:
    with suppress(FileNotFoundError, NotADirectoryError, ValidationError, Refusal):
        receipt = _Receipt.model_validate_json(download.receipt.read_bytes())
        is_that_store = read_state(download.volume).store_id == receipt.result.store_id
        if is_that_store and (receipt.url, receipt.wish) == (url, options):
            return receipt.result
    return None


def _stage(
    download: Download,
    staging: Path,
    objects: Objects,
    options: RestoreOptions,
    reshard: Reshard,
    on_progress: OnProgress,
) -> tuple[StoreState, RestoreResult]:
    archive, backup_id = choose(objects, options.backup)
    with locks.for_reading(archive):
        entry = archive.entry(backup_id)
        index = archive.index(entry)
        request = options.request_for(index.state.topology)
        target_placement(index.state, request)  # refuses now what the reshard would refuse
        archive.require_pieces(index.files, archive.piece_sizes())
        draft = download.drafts / f"{backup_id}-{request.target}".replace(" ", "-")
        for other in set(map(Path, paths.entries(download.drafts))) - {draft}:
            shutil.rmtree(other)
        kept = fetching.keep_usable(download.files, index.files)
        _require_space(download, index, request.target)
        fetched = fetching.download(archive, index.files, download.files, kept, on_progress)
    failpoint("restore-fetched")
    if request.target == index.state.topology:
        state = _as_new_store(download, index, staging)
    else:
        state = _resharded(download, index, draft, request, reshard)
        _link(draft, staging, _data_files(draft, state))
    former = tuple(dict.fromkeys(state.former_topologies + options.former))
    state = state.model_copy(update={"former_topologies": former, "last_reshard": None})
    return state, RestoreResult(
        store_id=state.store_id,
        topology=state.topology,
        backup=entry.summary,
        fetched_bytes=fetched,
    )


def _require_space(download: Download, index: Index, target: Topology) -> None:
    source, size = index.state.topology, sum(file.size for file in index.files)
    # Within Redis routing a reshard copies only a part, and makes its own check.
    is_rewritten = target != source and Routing.KIWI in (source.routing, target.routing)
    needed = size * (1 + is_rewritten) + BACKUP_FLOOR.bytes_on(download.volume)
    fetched = map(Path.lstat, paths.files_under(download.directory))
    files = {one.st_ino: one.st_blocks for one in fetched}
    room = shutil.disk_usage(download.volume).free + 512 * sum(files.values())
    if room < needed:
        purpose = "the backup, its resharded copy" if is_rewritten else "the backup"
        raise Refusal(
            BackupReason.RESTORE_TOO_LARGE,
            expected=f"{needed >> 20:,} MiB free in {download.volume}, for {purpose} and a margin",
            found=f"{room >> 20:,} MiB",
            next_step="Grow the volume (`spec.storage.size`), or restore into a larger one.",
        )


def _as_new_store(download: Download, index: Index, staging: Path) -> StoreState:
    """With identities of its own, so that neither it nor its instances pass for the source's."""
    _link(download.files, staging, (file.path for file in index.files))
    instances = []
    for record in index.state.layout.instances:
        database, identity = read_manifest(staging / record.path), str(uuid4())
        manifest = staging / record.path / database.file_name
        manifest.unlink()  # the download keeps its own
        manifest.write_bytes(with_database_id(database, identity))
        instances.append(record.model_copy(update={"rocksdb_id": identity}))
    renewed = index.state.layout.model_copy(update={"instances": tuple(instances)})
    return index.state.model_copy(update={"store_id": uuid4(), "layout": renewed})


def _resharded(
    download: Download, index: Index, draft: Path, request: ReshardRequest, reshard: Reshard
) -> StoreState:
    if not paths.exists(draft / layout.META):
        with creating(draft) as staging:
            install(staging, _as_new_store(download, index, staging))
    failpoint("restore-drafted")
    reshard(draft, request)
    failpoint("restore-resharded")
    return read_state(draft)


def _data_files(store: Path, state: StoreState) -> list[str]:
    roots = (*state.layout.data_roots, *state.hidden, *state.superseded)
    files = (path for root in roots for path in paths.files_under(store / root))
    return [str(one.relative_to(store)) for one in files if one.name != "LOCK"]


def _link(source: Path, target: Path, files: Iterable[str]) -> None:
    for path in files:
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        (target / path).hardlink_to(source / path)
