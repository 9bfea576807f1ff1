"""A serving store on which a test runs reshards and faults."""

import contextlib
import itertools
import random
import time

import psutil

from kiwi_model.protocol import Intent
from kiwi_sandbox.readback import Client, as_list, read_server
from kiwi_sidecar.cli.client import ControlClient, SidecarAway
from kiwi_sidecar.volume.store import read_state
from tests.support.resharding import request_for
from tests.support.serving import Service, kill, wait_until
from tests.support.workload import Workload

_KEYS_KEPT = 300
VICTIMS = ("worker", "sidecar", "engine", "all")
# Small memtables, so that Kiwi flushes, compacts and deletes WALs during each reshard.
RESTLESS = {"rocksdb-write-buffer-size": "65536", "rocksdb-min-write-buffer-number-to-merge": "1"}


class Trial(Service):
    def __init__(self, volume, expected, failpoints, *, settings=RESTLESS, **options):
        topology = read_state(volume).topology
        options.setdefault("options", ["--latency-cpu=0"])  # top-ups would double a test's time
        options |= {"routing": topology.routing, "settings": settings}
        super().__init__(volume, topology.db_instance_num, env=failpoints.environment, **options)
        self.expected = as_list(expected)
        self.failpoints = failpoints
        self.client = ControlClient(self.volume)
        self._seeds = itertools.count()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    @property
    def state(self):
        return read_state(self.volume)

    @contextlib.contextmanager
    def writers(self, seed=0):
        """On leaving, waits for the reshard's end, and checks every key against the model."""
        seed = f"{seed}.{next(self._seeds)}"
        with Workload(self.address, seed=seed, writers=4, existing=self.expected) as load:
            load.wait_for_writes(30)
            yield load
            self.await_end()
            load.wait_for_writes(30)
        found = read_server(self.address)
        differences = load.differences(found)
        assert not differences, differences
        self._keep(found)

    def _keep(self, found):
        """Deletes keys that are about to expire, and enough others to keep many rounds quick."""
        lasting = [key for key, one in found.items() if not _is_fleeting(one)]
        kept = random.Random(0).sample(lasting, min(len(lasting), _KEYS_KEPT))
        others = sorted(found.keys() - set(kept))
        with contextlib.closing(Client(self.address)) as client:
            for start in range(0, len(others), 500):
                client.ask("DEL", *others[start : start + 500])
        self.expected = [found[key] for key in kept]

    def ask(self, count, *origin, **terms):
        """None withdraws the spec's request."""
        terms.setdefault("routing", self.state.topology.routing)
        request = count and request_for(count, *origin, **terms)
        with contextlib.suppress(SidecarAway):  # killed at a failpoint, before it could answer
            self.client.intend(Intent(epoch=self.state.epoch, request=request))

    def await_end(self):
        self.await_report(lambda one: one.serving and one.phase == "Stable", "the reshard's end")
        state = self.state
        kept = {self.volume / path for path in (*state.layout.data_roots, *state.hidden)}
        kept |= {self.volume / path for path in state.superseded}
        patterns = ("generations/*/", "quarantine/*/", "work/reshard/")

        def is_tidy():
            return {path for pattern in patterns for path in self.volume.glob(pattern)} == kept

        wait_until(is_tidy, "the reshard's files to go")
        return state.last_reshard

    @property
    def worker_pid(self):
        for child in psutil.Process(self.sidecar_pid).children():
            with contextlib.suppress(psutil.Error):
                if {"kiwi_sidecar.jobs", "reshard"} <= set(child.cmdline()):
                    return child.pid
        return None

    def kill(self, victim):
        """Returns whether the sidecar is among the dead."""
        worker = self.worker_pid
        if victim in ("sidecar", "all"):
            self.kill_sidecar()
        if victim in ("worker", "all") and worker:
            kill(worker)
        if victim in ("engine", "all"):
            self.kill_engine()
        if victim in ("router", "all"):
            self.kill_router()
        return victim in ("sidecar", "all")

    def strike(self, victim):
        """Kills, lets the survivors go on, and starts the sidecar again if need be."""
        needs_start = self.kill(victim)
        self.failpoints.release_all()
        if needs_start:
            self.start(wait=False)


def _is_fleeting(entry):
    return (entry.get("expire_at") or float("inf")) < time.time() + 3600
