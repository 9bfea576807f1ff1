"""Fills a pod's empty volume. A child process does the work, since it needs RocksDB."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from kiwi_model.backup.credentials import RESTORE_KEY
from kiwi_model.backup.summary import TransferProgress
from kiwi_model.protocol import STORE_DIRECTORY, Declaration, RestoreSource, Transfer
from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Refusal
from kiwi_model.topology.model import Topology
from kiwi_sidecar.control import jobs
from kiwi_sidecar.control.backups.credentials import Keyring, Pending
from kiwi_sidecar.control.declarations import Declared
from kiwi_sidecar.jobs import Cancelled, Job
from kiwi_sidecar.paths import entries, exists
from kiwi_sidecar.processes.plan import StoreOptions

_DEEPEST_DATA_DIRECTORY = 3

log = logging.getLogger(__name__)


class Bootstrap:
    def __init__(
        self,
        options: StoreOptions,
        read_declaration: Callable[[], Declared],
        closing: threading.Event,
    ) -> None:
        """The options's volume is a directory at the root of the claim."""
        self.restore: Transfer | None = None  # for any thread
        self._volume, self._keyring = options.volume, Keyring(options.token_file, RESTORE_KEY)
        self._read_declaration, self._closing = read_declaration, closing

    def fill(self, declaration: Declaration) -> None:
        """The volume stays empty while credentials are awaited, or if the declaration changes."""
        former, self.restore = self.restore, None
        try:
            if declaration.restore:
                self._restore(declaration, declaration.restore)
            elif declaration.adopt_path is not None:
                self._adopt(declaration, declaration.adopt_path)
            else:
                self._create(declaration)
        except Pending as pending:
            self.restore = former or Transfer(
                started_at=datetime.now(UTC), waiting_for=pending.finding
            )
        except Cancelled:
            log.info("Stopped filling the volume")

    def _create(self, declaration: Declaration) -> None:
        _refuse_unadopted_data(self._volume.parent)
        log.info("Creating a store of %s", declaration.reshard_topology or declaration.topology)
        self._run(declaration, "init", partial(jobs.init, self._volume, *_topologies(declaration)))

    def _adopt(self, declaration: Declaration, path: str) -> None:
        source, count = _inside(self._volume.parent, path), declaration.topology.db_instance_num
        log.info("Adopting %s", source)
        self._run(declaration, "adopt", partial(jobs.adopt, self._volume, source, count))

    def _restore(self, declaration: Declaration, source: RestoreSource) -> None:
        credentials = self._keyring.file_for(source)
        job = partial(jobs.restore, self._volume, *_topologies(declaration), source, credentials)
        started_at = datetime.now(UTC)

        def show(progress: TransferProgress) -> None:
            self.restore = Transfer.at(started_at, progress.share, progress.step)

        log.info("Restoring from %s", source.url)
        self.restore = Transfer(started_at=started_at)
        try:
            self._run(declaration, "restore", job, show)
        finally:
            self.restore = None

    def _run(
        self,
        declaration: Declaration,
        name: str,
        job: Job[TransferProgress, None],
        on_progress: jobs.OnProgress = lambda _: None,
    ) -> None:
        def is_cancelled() -> bool:
            now = self._read_declaration().declaration
            return self._closing.is_set() or _origin(now) != _origin(declaration)

        jobs.run(
            name,
            job,
            on_progress,
            if_it_dies=ServiceReason.BOOTSTRAP_FAILED,
            is_cancelled=is_cancelled,
            environment=self._keyring.environment,
        )


def _origin(declaration: Declaration) -> object:
    fields = {"topology", "reshard_topology", "store_id", "adopt_path", "restore"}
    return declaration.model_dump(include=fields)


def _topologies(declaration: Declaration) -> tuple[Topology, tuple[Topology, ...]]:
    """The one to make, and any that counts as left, so that `reshard` can be changed or removed."""
    topology = declaration.reshard_topology or declaration.topology
    return topology, () if topology == declaration.topology else (declaration.topology,)


def store_lost(declaration: Declaration) -> Refusal:
    return Refusal(
        ServiceReason.STORE_LOST,
        expected=f"the data of store {declaration.store_id}",
        found="an empty volume",
        next_step="Attach the store's own volume, or restore it from a copy. "
        "An empty store is never made in its place.",
    )


def _refuse_unadopted_data(claim: Path) -> None:
    """Once an empty store has an identity, `bootstrap.adopt` can no longer act."""
    for top in entries(claim):  # `init` refuses it at the root
        if top.name != STORE_DIRECTORY and (found := _find_data(top, _DEEPEST_DATA_DIRECTORY)):
            raise Refusal(
                ServiceReason.DATA_NOT_ADOPTED,
                expected="a claim with no Kiwi data, for a new and empty store",
                found=f"a Kiwi data directory at {str(found.relative_to(claim))!r}",
                next_step="To serve it, put that path in `spec.bootstrap.adopt.path`. "
                "To start empty, use another claim.",
            )


def _find_data(entry: os.DirEntry[str], depth: int) -> Path | None:
    with suppress(PermissionError):  # as for lost+found
        if depth and entry.is_dir():
            if exists(Path(entry, "0", "CURRENT")):
                return Path(entry)
            below = (_find_data(one, depth - 1) for one in entries(Path(entry)))
            return next(filter(None, below), None)
    return None


def _inside(claim: Path, relative: str) -> Path:
    with suppress(ValueError, RuntimeError):  # a NUL, or a loop of links
        source = (claim / relative).resolve()
        if not Path(relative).is_absolute() and source.is_relative_to(claim.resolve()):
            return source
    raise Refusal(
        ServiceReason.ADOPT_PATH_INVALID,
        expected="a relative path that stays inside the claim",
        found=repr(relative),
        next_step="Correct `spec.bootstrap.adopt.path`.",
    )
