"""Damages one file of a stopped store at a time. It must be refused, or else each read must give
the right value or an error."""

import random
import re
import shutil
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from kiwi_model.refusal import Refusal
from kiwi_model.topology.model import Topology
from kiwi_sidecar.maintenance.create import init
from kiwi_sidecar.volume.store import Store
from tests.support.engines import real_kiwi
from tests.support.serving import is_listening, wait_until

PAGE = 4096
INSTANCES = 2
SEED = 15


def flip_a_bit(content, chance):
    content[chance.randrange(len(content))] ^= 1 << chance.randrange(8)


def zero_a_page(content, chance):
    start = chance.randrange(0, len(content), PAGE)
    content[start : start + PAGE] = bytes(len(content[start : start + PAGE]))


def cut_the_end(content, chance):
    del content[-chance.randint(1, min(len(content), chance.choice((16, PAGE, 1 << 30)))) :]


def write(pod, chance, name):
    """Keys of each type, each over several blocks. Returns what each read must then give."""

    def texts(count):
        return [chance.randbytes(30).hex() for _ in range(count)]

    def flat(pairs):
        return [part for pair in pairs for part in pair]

    strings = {f"{name}:{number}": "".join(texts(40)) for number in range(12)}
    fields, members = sorted(zip(texts(200), texts(200), strict=True)), sorted(texts(200))
    elements, ranked = texts(200), texts(200)
    pod.ask("MSET", *flat(strings.items()))
    pod.ask("HSET", f"{name}:hash", *flat(fields))
    pod.ask("SADD", f"{name}:set", *members)
    pod.ask("RPUSH", f"{name}:list", *elements)
    pod.ask("ZADD", f"{name}:zset", *flat(enumerate(ranked)))
    return {("GET", key): value for key, value in strings.items()} | {
        ("HGETALL", f"{name}:hash"): sorted(flat(fields)),
        ("HGET", f"{name}:hash", fields[100][0]): fields[100][1],
        ("SMEMBERS", f"{name}:set"): members,
        ("SISMEMBER", f"{name}:set", members[100]): 1,
        ("LRANGE", f"{name}:list", 0, -1): elements,
        ("ZRANGE", f"{name}:zset", 0, -1): ranked,
        ("ZSCORE", f"{name}:zset", ranked[100]): "100",
        ("EXISTS", *strings): len(strings),
        ("KEYS", f"{name}:*"): sorted(
            [*strings, *(f"{name}:{kind}" for kind in ("hash", "set", "list", "zset"))]
        ),
    }


def stop(pod, declaration):
    def is_closed():
        try:
            Store.open(pod.volume).close()
        except Refusal as refusal:
            return refusal.reason != "VolumeInUse"
        return True

    pod.put("declaration", declaration | {"stopped": True})
    pod.await_report(lambda report: report.declaration.stopped and not pod.run.engine_pids)
    wait_until(is_closed, "the store to be closed")


def start(pod, declaration):
    """Returns the refusal, or None once it serves."""
    pod.put("declaration", declaration)
    return pod.await_report(
        lambda report: (
            not report.declaration.stopped
            and (report.refusal or (report.serving and is_listening(pod.address)))
        )
    ).refusal


def judge(pod, expected):
    """The reads that gave an error, and those that gave a wrong answer."""

    def read(command):
        try:
            reply = pod.ask(*command)
        except redis.RedisError:
            return "error"
        is_unordered = command[0] in ("HGETALL", "SMEMBERS", "KEYS")
        return (
            "right" if (sorted(reply) if is_unordered else reply) == expected[command] else "wrong"
        )

    with ThreadPoolExecutor(len(expected)) as pool:
        verdicts = dict(zip(expected, pool.map(read, expected), strict=True))
    return [[one[:2] for one in verdicts if verdicts[one] == kind] for kind in ("error", "wrong")]


def files_by_kind(volume):
    kinds = defaultdict(list)
    for path in sorted(volume.rglob("*")):
        if path.is_file() and path.stat().st_size:
            kinds[re.sub(r"\d+", "N", path.name)].append(path.relative_to(volume))
    return kinds


@real_kiwi
@pytest.mark.parametrize(
    "rounds", [6, pytest.param(500, marks=[pytest.mark.slow, pytest.mark.timeout(3600)])]
)
def test_damage_is_never_served_in_silence(pod, tmp_path, rounds):
    chance = random.Random(SEED)
    init(pod.volume, Topology(db_instance_num=INSTANCES))
    declaration, expected = pod.declaration(INSTANCES), {}
    pod.start(declaration)
    pod.await_serving()
    for name in ("flushed", "recent"):  # a start moves the WALs' writes into tables
        assert start(pod, declaration) is None
        expected |= write(pod, chance, name)
        assert judge(pod, expected) == [[], []]
        stop(pod, declaration)
    whole = shutil.copytree(pod.volume, tmp_path / "whole")
    kinds = files_by_kind(whole)
    # Those that hold rows come up more often, and make up a short run.
    order = ["N.log", "N.sst", "MANIFEST-N"] * 2 + ["N.sst"] * 3 + sorted(kinds)
    outcomes, faults = Counter(), []
    for number in range(rounds):
        kind = order[number % len(order)]
        path = chance.choice(kinds[kind])
        damage = chance.choice((flip_a_bit, zero_a_page, cut_the_end))
        copy = shutil.copytree(whole, tmp_path / "copy")
        damage(content := bytearray((copy / path).read_bytes()), chance)
        (copy / path).write_bytes(content)
        shutil.rmtree(pod.volume.rename(tmp_path / "used"))
        copy.rename(pod.volume)
        if refusal := start(pod, declaration):
            outcomes[kind, f"refused as {refusal.reason}"] += 1
        else:
            errors, wrong = judge(pod, expected)
            outcomes[kind, "wrong" if wrong else "gave errors" if errors else "right"] += 1
            if wrong:
                faults.append((number, str(path), damage.__name__, wrong))
        stop(pod, declaration)
    print(
        *(f"{kind} {what}: {count}" for (kind, what), count in sorted(outcomes.items())),
        sep="\n",
    )
    assert faults == []
