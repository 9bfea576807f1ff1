import pytest

from kiwi_sandbox.readback import differences, read_server
from tests.stand_in.wire import exchange
from tests.support.engines import serve


def entry(kind, value, expire_at=None, key="k"):
    return {"key": key, "type": kind, "expire_at": expire_at, "value": value}


STRING, GONE = entry("string", "a"), {"key": "k", "type": "none"}


@pytest.mark.parametrize(
    ("expected", "actual", "problem"),
    [
        ([STRING], [], "is missing"),
        ([STRING], [GONE], "is missing"),
        ([], [STRING], "is extra"),
        ([GONE], [STRING], "has come back after it was deleted or expired"),
        ([STRING], [STRING, STRING], "appears 2 times"),
        ([STRING], [entry("list", ["a"])], "is a list, not a string"),
        ([STRING], [entry("string", "")], "has '', not 'a'"),
        ([STRING], [entry("string", "a", 100)], "expires at 100, not None"),
        ([entry("string", "a", 100)], [entry("string", "a", 103)], "expires at 103, not 100"),
    ],
)
def test_each_kind_of_difference_is_named(expected, actual, problem):
    assert differences(expected, actual) == [f"'k' {problem}"]


@pytest.mark.parametrize(
    ("kind", "one", "other"),
    [
        ("hash", {"f": "\xff"}, {"f": "\xfe"}),
        ("hash", {"f": ""}, {"f": "", "g": ""}),
        ("set", ["a"], ["a", "b"]),
        ("list", ["a", "b"], ["b", "a"]),
        ("zset", [["a", 1.0]], [["a", 1.0000001]]),
        ("zset", [["a", "inf"]], [["a", "-inf"]]),
        ("vectorset", {"e": [1, 100]}, {"e": [1.001, 100]}),
        ("vectorset", {"e": [1]}, {"e": [1, 0]}),
        ("vectorset", {"e": [1]}, {"e": [1], "f": [1]}),
    ],
)
def test_a_small_change_to_a_value_is_noticed(kind, one, other):
    assert len(differences([entry(kind, one)], [entry(kind, other)])) == 1
    assert len(differences([entry(kind, other)], [entry(kind, one)])) == 1


def test_rounding_and_absent_keys_make_no_difference():
    expected = [entry("vectorset", {"e": [3, 0]}, 100, key="v"), GONE]
    assert differences(expected, {"v": entry("vectorset", {"e": [3.0002, 0]}, 102, key="v")}) == []


def test_bytes_that_a_reply_loses_are_excused_but_no_others(engine, tmp_path):
    def holding(text):
        return [
            entry("hash", {"\xfe": text}, key="hash"),
            entry("list", [text], key="list"),
            entry("set", ["\xf0\x9f\xa5\x9d", text], key="set"),
        ]

    with serve(tmp_path, engine, instances=1, password="pw") as address:
        commands = [("HSET", "hash", "\xfe", "\xffa"), ("RPUSH", "list", "\xffa")]
        exchange(address, [("AUTH", "pw"), *commands, ("SADD", "set", "\xf0\x9f\xa5\x9d", "\xffa")])
        found = read_server(address, password="pw")
    assert differences(holding("\xffa"), found) == []
    assert differences(holding("\xfea"), found) == ["'list' has 'ÿa' at 0, not 'þa'"]
    assert len(differences(holding("\xffb"), found)) == 3
