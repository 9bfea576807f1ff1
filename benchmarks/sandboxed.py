"""A generated store as a KiwiStore in the sandbox, whose control plane shares the CPUs."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import commands
from benchmarks.expected import require
from benchmarks.shapes import Dataset
from benchmarks.timing import Timing
from kiwi_model.protocol import STORE_DIRECTORY
from kiwi_model.state import Phase, Result
from kiwi_operator.resource.status import Status
from kiwi_sandbox.sandbox import Sandbox, Store, is_ready, sandbox
from kiwi_sidecar.volume.store import read_state

_NAME, _CLAIM = "bench", "bench-volume"
_SETTLING_SECONDS = 2  # the control plane is still busy with its own start


@contextmanager
def _running(volume: Path) -> Iterator[tuple[Sandbox, Store]]:
    instances = read_state(volume).topology.db_instance_num
    with sandbox(volume.with_name("sandbox")) as running:
        store = Store(running, _NAME)
        volume.rename(store.create_claim(_CLAIM) / STORE_DIRECTORY)
        manifest = store.manifest(dbInstanceNum=instances, storage={"existingClaim": _CLAIM})
        store.kubectl.apply(manifest)
        store.wait_until_ready()
        os.sync()
        time.sleep(_SETTLING_SECONDS)
        yield running, store


def reshard(volume: Path, dataset: Dataset, to: int) -> Timing:
    """From the start of `kubectl patch` until the resource's status is Stable and Ready."""

    def has_ended(status: Status) -> bool:
        return bool(status.last_reshard and status.phase is Phase.STABLE and is_ready(status))

    with _running(volume) as (_, store):
        started = time.perf_counter()
        store.edit(reshard={"dbInstanceNum": to})
        status = store.wait_until("to end its reshard", has_ended)
        seconds = time.perf_counter() - started
        ending = status.last_reshard.result, status.manifest.db_instance_num
        require("the end of the reshard", ending, (Result.FINISHED, to))
        commands.check_sample(store.address(), dataset, store.password())
    return commands.of_whole(dataset, Timing(seconds))


def plugin_status(volume: Path) -> Timing:
    with _running(volume) as (running, _):
        programs, kubeconfig = running.plane.directory / "bin", running.kubeconfig
        env = {"PATH": str(programs), "KUBECONFIG": str(kubeconfig), "HOME": str(kubeconfig.parent)}
        return commands.start_up(programs / "kubectl", "kiwi", "status", _NAME, env=env)
