"""A mistake in the move is caught before the commit, and the store stays as it was."""

import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from kiwi_model.refusal import Refusal
from kiwi_model.topology.plans import Move, target_placement
from kiwi_sandbox.readback import Client
from kiwi_sidecar.files.snapshot import take_snapshot
from kiwi_sidecar.formats import families
from kiwi_sidecar.native import checked
from kiwi_sidecar.native.database import Mode, TableWriter
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.instance import FAMILY_OPTIONS, open_instance
from kiwi_sidecar.reshard.mover import wal_loop
from kiwi_sidecar.reshard.mover.copying import Ledger
from kiwi_sidecar.reshard.mover.generation import Generation
from kiwi_sidecar.reshard.mover.mover import Mover
from kiwi_sidecar.reshard.mover.scan_pool import ScanPool
from kiwi_sidecar.reshard.resharder import Resharder
from kiwi_sidecar.reshard.worker import Job
from kiwi_sidecar.reshard.workspace import Workspace
from kiwi_sidecar.volume.store import Store, read_state
from tests.support.engines import Server
from tests.support.resharding import await_outcome, request_for
from tests.support.volumes import assert_holds, data_dir, fingerprint
from tests.support.workload import Workload


def rewrite(path, family, change):
    """`change` takes the table's rows as a dictionary, and alters it."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        with open_instance(Path(scratch), Mode.CREATE) as database:
            database.ingest(family, [path])
            before = dict(database.rows(family))
            change(after := dict(before))
            database.write((family, key, after.get(key)) for key in before | after)
            ordered = list(database.rows(family))
        path.unlink()
        writer = TableWriter(path, FAMILY_OPTIONS[family])
        for key, value in ordered:
            checked("sstfilewriter_put", writer.handle, key, len(key), value, len(value))
        writer.finish()
        writer.close()


def last_live_row(table, family, expected):
    """Versions grow with time, so a key that has only one has only live rows."""
    versions = {}
    for key in table:
        version = family and rows.version_of_row(family, key, len(key))
        versions.setdefault(rows.user_key_of(family, key), {})[version] = key
    kind = rows.TYPE_NAMES[rows.TYPE_OF_FAMILY[family]]
    return next(
        next(iter(keys.values()))
        for user_key, keys in versions.items()
        if len(keys) == 1 and expected[user_key.decode("latin-1")]["type"] == kind
    )


def drop(table, key, taken):
    del table[key]


def flip(table, key, taken):
    table[key] = table[key][:-20] + bytes([table[key][-20] ^ 1]) + table[key][-19:]


def misdirect(table, key, taken):
    taken[key] = table.pop(key)


def make_stale(table, key, taken):
    at = rows.prefix_end(families.VECTOR_DATA, key, len(key))
    table[key[:at] + bytes([key[at] ^ 1]) + key[at + 1 :]] = table.pop(key)


@pytest.mark.parametrize(
    ("fault", "family"),
    [
        (drop, families.META),
        (drop, families.LIST_DATA),
        (drop, families.ZSET_SCORE),
        (flip, families.META),
        (flip, families.HASH_DATA),
        (misdirect, families.META),
        (misdirect, families.SET_DATA),
        (make_stale, families.VECTOR_DATA),
    ],
)
def test_one_wrong_row_in_the_copy_stops_the_reshard(fault, family, flushed_store, failpoints):
    volume, expected = flushed_store.volume, flushed_store.expected
    before = fingerprint(data_dir(volume))
    failpoints.arm("snapshot-released")
    with Store.open(volume) as store, Resharder(store, None) as resharder:
        resharder.submit(request_for(3))
        failpoints.wait("snapshot-released")
        workspace, taken = Workspace(volume, store.state.epoch + 1), {}
        with Ledger(workspace.ledger) as ledger:
            tables = [one for index in range(len(ledger.ranges())) for one in ledger.tables(index)]
        first, second, _ = (workspace.tables / t.file_name for t in tables if t.family == family)
        rewrite(first, family, lambda t: fault(t, last_live_row(t, family, expected), taken))
        rewrite(second, family, lambda table: table.update(taken))
        failpoints.release("snapshot-released")
        outcome = await_outcome(store)

    assert (outcome.result, outcome.cause.reason) == ("Failed", "VerificationFailed")
    assert families.FAMILIES[family].name in outcome.cause.expected
    assert "commit-prepared" not in failpoints.passed
    assert fingerprint(data_dir(volume)) == before
    assert list(volume.glob("generations/*/")) == [data_dir(volume)]
    assert_holds(volume, expected)


def prepared_mover(volume, count):
    state = read_state(volume)
    workspace = Workspace(volume, state.epoch + 1)
    target = target_placement(state, request_for(count))
    move = Move.between(state.layout.placement, target, repair=False)
    workspace.create(state.layout, target, move)
    job = Job(workspace, state.layout, target, move, hidden=(), serving=True, threads=1)
    for number, source in job.source_paths.items():
        take_snapshot(source, workspace.snapshot(number), place_wal=None)
    return Mover(job, ScanPool(1, low_priority=False), lambda shares: None)


def check(mover):
    mover.reach_cut()
    mover.verify()


def lose_the_last(operations, routes):
    return operations[:-1], routes


def shorten_values(operations, routes):
    changed = operations.copy()
    changed[:, wal_loop.VALUE_SIZE] //= 2
    return changed, routes


def send_elsewhere(operations, routes):
    owners = (routes.target_owners + 1) % 3
    owners.flags.writeable = False
    return operations, routes._replace(target_owners=owners)


def keep_an_old_incarnation(operations, routes):
    stale = routes.destination_incarnations + 1
    return operations, routes._replace(destination_incarnations=stale)


@pytest.mark.parametrize(
    ("fault", "is_after_the_cut"),
    [
        (lose_the_last, True),
        (shorten_values, True),
        (send_elsewhere, True),
        (keep_an_old_incarnation, True),
        (keep_an_old_incarnation, False),
    ],
)
def test_a_wrong_replay_is_caught(fault, is_after_the_cut, flushed_store, monkeypatch):
    volume, apply = flushed_store.volume, Generation.apply

    def faulty_apply(generation, operations, source, routes):
        operations, routes = fault(operations, routes)
        apply(generation, operations, source, routes)

    with Server(data_dir(volume), instances=2) as server:
        mover = prepared_mover(volume, 3)
        mover.copy()
        if is_after_the_cut:
            check(mover)
        with Workload(server.address, seed=1) as load:
            load.wait_for_writes(100)
        monkeypatch.setattr(Generation, "apply", faulty_apply)
        with pytest.raises(Refusal, match="VerificationFailed"):
            mover.catch_up() if is_after_the_cut else check(mover)
    mover._generation.close()


def test_a_replay_that_reorders_the_writes_to_one_row_is_caught(flushed_store, monkeypatch):
    volume = flushed_store.volume
    with Server(data_dir(volume), instances=2) as server:
        mover = prepared_mover(volume, 3)
        mover.copy()
        check(mover)
        with closing(Client(server.address)) as client:
            client.ask("SET", "twice", "first")
            client.ask("SET", "twice", "other")
        monkeypatch.setattr(wal_loop, "nearly_sorted", lambda operations: operations[::-1].copy())
        with pytest.raises(Refusal, match="VerificationFailed"):
            mover.catch_up()
    mover._generation.close()
