import pytest

from kiwi_sidecar.command_names import ACCEPTED
from tests.compatibility import episodes
from tests.compatibility.differential import Comparison
from tests.support.engines import Server, real_kiwi
from tests.support.routing import Wire


@pytest.fixture(scope="module")
def kiwi(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("direct") / "data") as server:
        yield server.address


def test_every_accepted_command_is_generated():
    names = {
        words[0].lower().decode()
        for kind, count in (("keys", 300), ("store", 10), ("vector", 10))
        for number in range(count)
        for step in episodes.generate(0, f"{kind}-{number}", 2).steps
        for words in step.commands
    }
    assert names == ACCEPTED | {"nonsense"}


def test_valkey_agrees_with_valkey(second_valkey, judge):
    report = Comparison(second_valkey, judge, protocol=3).run(10_000)
    assert not report.differences, str(report)
    assert not report.allowed


@real_kiwi
@pytest.mark.parametrize("name", ["ZREMRANGEBYRANK", "SREM", "LRANGE", "ZUNIONSTORE", "GETSET"])
def test_a_known_fault_of_kiwi_is_found_without_the_router(kiwi, judge, name):
    report = Comparison(kiwi, judge, only={name}).run(5_000)
    found = [one for group in report.differences[name].values() for _, one in group]
    assert any("-" not in (one.ours.kind, one.theirs.kind) for one in found), str(report)


@real_kiwi
@pytest.mark.parametrize("protocol", [2, 3])
def test_a_store_agrees_with_valkey(store, judge, kiwi, protocol):
    report = Comparison(store.address, judge, kiwi, protocol, seed=protocol).run(6_000)
    assert not report.differences, str(report)


def test_a_fresh_expiry_is_rounded_to_the_nearest_second(store):
    """The differential's tolerance for clocks would let a second pass."""
    with Wire(store.address) as wire:
        for _ in range(20):
            wire.send(("SET", "key", "value", "EX", 100), ("TTL", "key"), ("PTTL", "key"))
            _, seconds, millis = (wire.read() for _ in range(3))
            if int(millis[1:]) > 99_500:
                break
    assert seconds == b":100\r\n"
