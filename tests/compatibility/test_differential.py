import pytest

from kiwi_model.command_names import ACCEPTED
from tests.compatibility import episodes
from tests.compatibility.differential import Comparison
from tests.compatibility.valkey import valkey_server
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
@pytest.mark.slow
def test_the_wrong_answers_of_kiwi_are_found_without_the_router(kiwi, judge):
    names = {"ZREMRANGEBYRANK", "SREM", "LRANGE", "ZUNIONSTORE", "GETSET"}
    report = Comparison(kiwi, judge, only=names).run(20_000)
    assert names <= {
        name
        for name, groups in report.differences.items()
        for group in groups.values()
        for _, one in group
        if "-" not in (one.ours.kind, one.theirs.kind)
    }


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("RPOP", "LPOP"),
        ("HKEYS", "HVALS"),
        ("RPUSHX", "LPUSHX"),  # the same reply, and other data
        ("PEXPIREAT", "EXPIREAT"),  # the same reply, and another expiry
    ],
)
def test_two_swapped_commands_are_found(tmp_path, judge, one, other):
    renames = [(one, "spare"), (other, one), ("spare", other)]
    options = [word for pair in renames for word in ("--rename-command", *pair)]
    with valkey_server(tmp_path, *options) as address:
        report = Comparison(address, judge, only={one}).run(500)
    assert one in report.differences


@real_kiwi
@pytest.mark.parametrize("protocol", [2, 3])
def test_a_store_agrees_with_valkey(store, judge, kiwi, protocol):
    report = Comparison(store.address, judge, kiwi, protocol, seed=protocol).run(3_000)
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
