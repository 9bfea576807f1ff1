"""A backup of a serving store has every write acknowledged before it began."""

import contextlib
import hashlib
import itertools
import threading

import pytest
import redis

from kiwi_sandbox.readback import Client, differences, read_server
from kiwi_sidecar.volume.store import read_state
from tests.backup.places import held_at
from tests.support import moments
from tests.support.serving import serving, wait_until
from tests.support.trial import Trial
from tests.support.volumes import dumped, kiwi_store

PHASES = (
    "entered-Preparing",
    "entered-Copying",
    "entered-CatchingUp",
    "entered-Switching",
    "commit-prepared",
    "commit-confirmed",
    "entered-Cleaning",
    "directory-removed",
)


class Ledger:
    """Writes numbered keys, which are large enough to keep a `Trial`'s engine flushing."""

    def __init__(self, address):
        self.acknowledged = 0
        self._client, self._stopping = Client(address), threading.Event()
        self._thread = threading.Thread(target=self._write)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def _write(self):
        with contextlib.closing(self._client):
            while not self._stopping.wait(0.03):
                entry = ledger_entry(self.acknowledged)
                try:
                    self._client.connect()
                    self._client.ask("SET", entry["key"], entry["value"])
                    self.acknowledged += 1
                except redis.RedisError:
                    self._client.close()

    def await_writes(self, count):
        goal = self.acknowledged + count
        wait_until(lambda: self.acknowledged >= goal, "more writes")


def ledger_entry(number):
    value = hashlib.sha256(b"%d" % number).hexdigest() * 100
    return {"key": f"ledger:{number}", "type": "string", "expire_at": None, "value": value}


def assert_has(found, others, acknowledged):
    """Later writes may be there too, and must then be right."""
    found = list(found)
    later = {int(one["key"][7:]) for one in found if one["key"].startswith("ledger:")}
    ledger = map(ledger_entry, later | set(range(acknowledged)))
    assert differences([*others, *ledger], found) == []


def served(volume):
    topology = read_state(volume).topology
    with serving(volume, topology.db_instance_num, routing=topology.routing) as service:
        return read_server(service.address).values()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("routing", "serves_all"),
    [
        ("Kiwi", False),
        *(pytest.param(one, True, marks=pytest.mark.slow) for one in moments.ROUTINGS),
    ],
)
def test_in_every_phase_of_a_reshard(routing, serves_all, bucket, tmp_path, failpoints):
    made = []
    with Trial(*moments.store_for(None, tmp_path, routing), failpoints) as trial:
        with trial.writers():
            pass
        with Ledger(trial.address) as ledger:

            def back_up():
                made.append((trial.state, ledger.acknowledged, bucket.back_up(trial.volume).backup))

            ledger.await_writes(15)
            back_up()
            moments.bring_to(trial, PHASES[0], 2)
            for moment, following in itertools.pairwise((*PHASES, "finished")):
                failpoints.wait(moment)
                if moment not in moments.IN_THE_PAUSE:
                    ledger.await_writes(3)
                back_up()
                failpoints.arm(following)
                failpoints.release(moment)
            failpoints.release_all()
            assert trial.await_end().result == "Finished"
    phases = {"Stable", "Preparing", "Copying", "CatchingUp", "Switching", "Cleaning"}
    assert {state.phase for state, _, _ in made} == phases
    for index, (source, acknowledged, backup) in enumerate(made):
        volume, is_last = tmp_path / backup.id, index == len(made) - 1
        bucket.restore(volume, backup.id)
        state = read_state(volume)
        assert (state.phase, state.layout.placement) == ("Stable", source.layout.placement)
        found = served(volume) if serves_all or is_last else dumped(volume)
        assert_has(found, trial.expected, acknowledged)
    if serves_all:
        other = "Redis" if routing == "Kiwi" else "Kiwi"
        for wish in ({"instances": 5}, {"instances": 3, "routing": other}):
            _, acknowledged, backup = made[3]
            volume = tmp_path / f"into-{wish['instances']}"
            assert bucket.restore(volume, backup.id, **wish).topology.model_dump() == {
                "db_instance_num": wish["instances"],
                "routing": wish.get("routing", routing),
            }
            assert_has(served(volume), trial.expected, acknowledged)


def compaction(trial, ledger):
    def files():
        return {*trial.volume.glob("generations/*/*/*.sst"), *trial.volume.glob("*/*/*/*.log")}

    before = files()
    wait_until(lambda: {one.suffix for one in before - files()} == {".sst", ".log"}, "deletions")


def restart(trial, ledger):
    trial.kill_engine()
    ledger.await_writes(5)


def reshard(trial, ledger):
    trial.ask(2)
    wait_until(lambda: trial.state.topology.db_instance_num == 2, "the commit")
    trial.await_end()


ALWAYS = {
    ("Kiwi", "backup-snapshot-taken", compaction),
    ("Kiwi", "backup-database-held", reshard),
}


@pytest.mark.parametrize(
    ("routing", "moment", "event"),
    [
        pytest.param(*case, marks=() if case in ALWAYS else pytest.mark.slow)
        for case in itertools.product(
            moments.ROUTINGS,
            ("backup-state-read", "backup-database-held", "backup-snapshot-taken"),
            (compaction, restart, reshard),
        )
    ],
)
def test_whatever_the_store_does_meanwhile(routing, moment, event, bucket, tmp_path, failpoints):
    trial = Trial(*moments.store_for(None, tmp_path, routing), failpoints)
    with trial, Ledger(trial.address) as ledger:
        ledger.await_writes(25)
        acknowledged = ledger.acknowledged
        with held_at(failpoints, moment, lambda: bucket.back_up(trial.volume)) as backup:
            event(trial, ledger)
        backup.result()
    bucket.restore(tmp_path / "restored")
    assert_has(dumped(tmp_path / "restored"), trial.expected, acknowledged)


@pytest.mark.slow
@pytest.mark.parametrize("routing", moments.ROUTINGS)
def test_backups_that_race_with_flushes_restarts_and_reshards(
    routing, bucket, tmp_path, failpoints
):
    made, trial = [], Trial(*moments.store_for(None, tmp_path, routing), failpoints)
    with trial, Ledger(trial.address) as ledger:
        for count in (3, 2, 4):
            trial.kill_engine()
            made.append((ledger.acknowledged, bucket.back_up(trial.volume).backup))
            trial.await_serving()
            trial.ask(count)
            while trial.state.reshard:
                made.append((ledger.acknowledged, bucket.back_up(trial.volume).backup))
    assert trial.state.topology.db_instance_num == 4
    for acknowledged, backup in made:
        bucket.restore(tmp_path / backup.id, backup.id)
        assert_has(dumped(tmp_path / backup.id), trial.expected, acknowledged)


@pytest.mark.slow
def test_a_vector_set_made_meanwhile_lends_no_member_to_its_successor(folder, tmp_path, failpoints):
    """Kiwi numbers each set from its manifest, so a manifest behind the WAL repeats a number."""
    volume, restored, keys = tmp_path / "volume", tmp_path / "restored", "abcdefgh"
    kiwi_store("init", volume, "--instances", 2)
    with (
        serving(volume, 2) as service,
        contextlib.closing(Client(service.address)) as client,
        held_at(failpoints, "backup-database-held", lambda: folder.back_up(volume)),
    ):
        for key in keys:
            client.ask("VADD", key, "VALUES", 2, 1, 2, "old", "NOQUANT")
    folder.restore(restored)
    with serving(restored, 2) as service, contextlib.closing(Client(service.address)) as client:
        kept = [key for key in keys if client.ask("DEL", key)]
        for key in kept:
            client.ask("VADD", key, "VALUES", 2, 1, 2, "new", "NOQUANT")
        assert {client.ask("VISMEMBER", key, "old") for key in kept} == {0}
