"""A request gets exactly one backup, made after it, whatever the clock or the store does."""

import threading
from datetime import datetime, timedelta

import pytest

from kiwi_model.protocol import BackupSettings, Declaration
from kiwi_sidecar.control import backups
from kiwi_sidecar.control.backups import history
from kiwi_sidecar.control.declarations import Declared
from kiwi_sidecar.processes.plan import StoreOptions
from kiwi_sidecar.volume.store import read_state


class Keeper:
    """A sidecar's backups, taken one look at a time."""

    def __init__(self, volume, folder):
        self.volume, self.folder, self.state = volume, folder, read_state(volume)
        self.shift, self.is_running, self.owner = timedelta(), True, "first"
        self.start()

    def start(self):
        site = StoreOptions(self.volume, "127.0.0.1", 1, lambda: None)
        self.backups = backups.Backups(site, self._declared, self._condition, threading.Event())

    def look(self, times=1):
        """Returns how many backups there then are."""
        for _ in range(times):
            self.backups.look()
        return len(list(self.folder.glob("*/backups/*")))

    def _declared(self):
        settings = BackupSettings(url=f"local://{self.folder}", owner=self.owner)
        return Declared(Declaration(topology=self.state.topology, backup=settings))

    def _condition(self):
        return backups.StoreCondition(self.state.store_id, None, self.is_running, is_in_flux=False)


@pytest.fixture
def keeper(volume, tmp_path, monkeypatch):
    keeper = Keeper(volume, tmp_path / "backups")

    class Shifted(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + keeper.shift

    keeper.now = lambda: Shifted.now(backups.UTC)
    for module in (backups, history):
        monkeypatch.setattr(module, "datetime", Shifted)
    return keeper


def test_a_clock_that_is_set_back_starts_no_flood_that_would_expire_every_older_backup(keeper):
    keeper.backups.request(None)
    keeper.shift = timedelta(hours=-2)
    assert keeper.look(3) == 1


@pytest.mark.slow
def test_a_switch_needs_one_backup_though_the_clock_is_set_back(keeper):
    began, keeper.shift = keeper.now(), timedelta(hours=-2)
    assert keeper.backups.wait_for_one(began).reason == "AwaitingBackup"
    assert keeper.look() == 1
    assert keeper.backups.wait_for_one(began) is None


def test_an_earlier_backup_does_not_pass_for_a_fresh_one_when_the_clock_is_set_back(keeper):
    assert keeper.look() == 1
    keeper.shift = timedelta(minutes=-30)
    assert keeper.backups.wait_for_one(keeper.now()).reason == "AwaitingBackup"


@pytest.mark.slow
def test_the_backup_for_a_switch_is_retried_in_a_stopped_store(keeper):
    keeper.is_running, began = False, keeper.now()
    keeper.folder.touch()
    keeper.backups.wait_for_one(began)
    keeper.look()
    keeper.folder.unlink()
    assert keeper.backups.wait_for_one(began).reason == "BackupFailed"
    assert keeper.look() == 0
    keeper.shift = timedelta(seconds=10)
    assert keeper.backups.wait_for_one(began).reason == "BackupFailed"
    assert keeper.look(2) == 1
    assert keeper.backups.wait_for_one(began) is None


def test_a_copied_volume_does_not_count_its_sources_backup_as_its_own(keeper):
    assert keeper.look() == 1
    keeper.start()
    assert keeper.look() == 1
    keeper.owner = "second"
    keeper.start()
    assert keeper.look() == 2
