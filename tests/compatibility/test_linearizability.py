import asyncio
from contextlib import closing

import pytest

from tests.compatibility.histories import Recorder
from tests.compatibility.linearizability import Checker
from tests.compatibility.wire import Connection, Reply
from tests.support.engines import real_kiwi
from tests.support.routing import Wire
from tests.support.serving import serving
from tests.support.volumes import kiwi_store

pytestmark = pytest.mark.compatibility


@pytest.fixture
def checker(go_program, judge):
    with Wire(judge) as wire:
        yield Checker(go_program("./checker"), wire)


def record(address, histories, connection=Connection):
    async def run():
        with closing(await Recorder.open(address, 1, connection)) as recorder:
            return [await recorder.record() for _ in range(histories)]

    return asyncio.run(run())


def assert_linearizable(checker, histories):
    for history in histories:
        objection = checker.objection(history)
        assert not objection, objection
    transactions = [one for history in histories for one in history if one.is_transaction]
    assert {one.replies is None for one in transactions} == {True, False}
    print(f"{sum(map(len, histories))} operations in {len(histories)} histories")


def test_valkey_passes(checker, second_valkey):
    assert_linearizable(checker, record(second_valkey, 10))


class ReversesPipelines(Connection):
    async def ask(self, commands):
        if commands[0][0] in (b"MULTI", b"WATCH"):
            return await super().ask(commands)
        return (await super().ask(commands[::-1]))[::-1]


class ForgetsWatches(Connection):
    def ask(self, commands):
        return super().ask([(b"UNWATCH",) if one[0] == b"WATCH" else one for one in commands])


class InterleavesTransactions(Connection):
    """Only those with no WATCH, which would fail for another reason."""

    is_watching = False

    async def ask(self, commands):
        was_watching, self.is_watching = self.is_watching, commands[0][0] == b"WATCH"
        if commands[0][0] != b"MULTI" or was_watching:
            return await super().ask(commands)
        replies = []
        for words in commands[1:-1]:
            replies += await super().ask([words])
            await asyncio.sleep(0.002)
        return [Reply("*", tuple(replies))]


class TearsMset(Connection):
    async def ask(self, commands):
        (name, *words), *others = commands
        if name != b"MSET" or others:
            return await super().ask(commands)
        await super().ask([(name, *words[:2])])
        await asyncio.sleep(0.01)
        return await super().ask([(name, *words[2:])])


@pytest.mark.parametrize(
    "fault", [ReversesPipelines, ForgetsWatches, InterleavesTransactions, TearsMset]
)
def test_a_planted_fault_is_found(checker, second_valkey, fault):
    assert any(map(checker.objection, record(second_valkey, 30, fault)))


@real_kiwi
@pytest.mark.parametrize(
    ("routing", "reshards"),
    [
        ("Kiwi", [("--to", 4), ("--routing", "redis")]),
        ("Redis", [("--to", 2), ("--move", "0-8000:1"), ("--routing", "kiwi")]),
    ],
)
def test_a_store_is_linearizable_through_reshards(checker, tmp_path, routing, reshards):
    volume, histories = tmp_path / "volume", []
    kiwi_store("init", volume, "--instances", 3, "--routing", routing)

    async def run(service):
        with closing(await Recorder.open(service.address, 1)) as recorder:
            histories.extend([await recorder.record() for _ in range(8)])
            for options in reshards:
                command = asyncio.to_thread(service.command, "reshard", *options)
                reshard = asyncio.create_task(command)
                while not reshard.done():
                    histories.append(await recorder.record(flushes=False))
                assert reshard.result()["result"] == "Finished"
                histories.extend([await recorder.record() for _ in range(3)])

    with serving(volume, 3, routing=routing) as service:
        asyncio.run(run(service))
    assert_linearizable(checker, histories)
