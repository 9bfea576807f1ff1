import os
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from kiwi_model.refusal import Refusal
from kiwi_model.state import Phase
from kiwi_sandbox.readback import differences
from kiwi_sidecar.maintenance.accept import accept
from kiwi_sidecar.volume.store import read_state
from tests.support.resharding import reshard
from tests.support.serving import wait_until
from tests.support.volumes import KIWI_STORE, assert_holds, dumped, fingerprint
from tests.volume import harm

MOMENTS = (
    "request-recorded",
    "generation-created",
    "tables-ingested",
    "verified",
    "generation-sealed",
    "commit-prepared",
    "commit-confirmed",
    "commit-fenced",
)


@contextmanager
def frozen(pid):
    parent = psutil.Process(pid)
    processes = [parent, *parent.children(recursive=True)]
    for process in processes:
        process.suspend()
    try:
        halted = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
        wait_until(lambda: all(one.status() in halted for one in processes), "a standstill")
        yield
    finally:
        for process in processes:
            process.resume()


@pytest.mark.slow
def test_a_copy_made_in_any_phase_passes_and_holds_every_key(volume, lived_in, tmp_path):
    for moment in MOMENTS:
        (tmp_path / moment).touch()
    environment = os.environ | {"KIWI_FAILPOINTS": str(tmp_path)}
    with subprocess.Popen([*KIWI_STORE, "reshard", volume, "--to=2"], env=environment) as child:
        try:
            for _ in MOMENTS:
                reached = wait_until(lambda: next(tmp_path.glob("*.reached"), None), "a failpoint")
                with frozen(child.pid):
                    subprocess.run(["cp", "-r", volume, reached.with_suffix(".copy")], check=True)
                reached.unlink()
            assert child.wait() == 0
        finally:
            child.kill()
    phases = set()
    for copy in tmp_path.glob("*.copy"):
        phases.add(read_state(copy).phase)
        assert harm.pass_gate(copy, accept_former=True) == (), copy.name
        assert_holds(copy, lived_in.expected)
    assert phases >= {Phase.PREPARING, Phase.COPYING, Phase.CATCHING_UP, Phase.SWITCHING}

    # The next generation already holds writes that the store is about to give up.
    hurt = tmp_path / "verified.copy"
    harm.remove(harm.wal(hurt, 0))
    accept(hurt)
    remaining = dumped(hurt)
    assert differences(lived_in.expected, remaining)
    reshard(hurt, 2)
    assert harm.pass_gate(hurt, 2) == ()
    assert_holds(hurt, remaining)

    switched = tmp_path / "commit-fenced.copy"
    harm.swap(switched / "generations/1/0", switched / "generations/2/0")
    with pytest.raises(Refusal, match="InstanceForeign"):
        harm.pass_gate(switched, 2)

    # The retired generation is the last copy of what is given up, and the reshard would delete it.
    hurt = tmp_path / "commit-confirmed.copy"
    retired = fingerprint(hurt / "generations/1")
    harm.remove(hurt / "generations/2/1")
    accept(hurt)
    assert reshard(hurt, 2).result == "Finished"
    assert fingerprint(next(hurt.glob("set-aside/*/generations/1"))) == retired
