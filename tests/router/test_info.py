import psutil
import pytest
import redis

from kiwi_sidecar.router.control import Measurements
from tests.support.engines import real_kiwi
from tests.support.routing import until


@pytest.fixture
def client(store):
    with redis.Redis(*store.address) as client:
        yield client
    store.control.measure(Measurements())


def test_info_follows_what_clients_do(store, client, connect):
    before = client.info("all")
    connect().ask("PING")
    client.mset({"a": 1, "b": 2, "foo": 3})
    client.expire("a", 1000)
    with pytest.raises(redis.ResponseError):
        client.lpush("a", 1)
    store.control.measure(Measurements(memory_bytes=1 << 40, routing="Redis"))
    after = client.info("all")
    assert after["connected_clients"] == before["connected_clients"] + 1
    assert after["total_commands_processed"] == before["total_commands_processed"] + 5
    assert after["total_error_replies"] == before["total_error_replies"] + 1
    assert (after["db0"]["keys"], after["db0"]["expires"], "db0" in before) == (3, 1, False)
    assert (after["role"], after["tcp_port"], after["routing"]) == (
        "master",
        store.address[1],
        "Redis",
    )
    own = psutil.Process(store.router.process.pid).memory_info().rss
    assert after["used_memory"] - (1 << 40) == pytest.approx(own, rel=0.2)


def test_only_the_commands_of_clients_are_counted(store, client):
    def calls():
        return {name: sum(one.calls_by_latency) for name, one in store.control.statistics().items()}

    client.ping()
    before = calls()
    client.pipeline().getset("k", 1).getset("k", 2).execute()
    for name in ("invented", "other"):
        with pytest.raises(redis.ResponseError):
            client.execute_command(name)
    added = {name: count - before.get(name, 0) for name, count in calls().items()}
    assert {name: count for name, count in added.items() if count} == {
        "multi": 1,
        "getset": 2,
        "exec": 1,
        "unknown": 2,
    }


@pytest.mark.slow
def test_a_larger_store_gets_its_count_in_time_and_a_huge_one_the_estimate(store, client):
    client.mset(dict.fromkeys(range(12_000), 1))
    until(lambda: client.dbsize() == 12_000)
    client.delete(*range(500))
    until(lambda: client.dbsize() == 11_500)
    store.control.measure(Measurements(keys_in_tables=50_000_000))
    assert client.dbsize() == 50_000_000


def test_a_full_disk_admits_only_reads_and_deletions(store, client):
    client.mset({"a": 1, "b": 2})
    store.control.measure(Measurements(is_disk_full=True))
    with pytest.raises(redis.exceptions.OutOfMemoryError, match="volume is full"):
        client.set("a", 3)
    with pytest.raises(redis.exceptions.OutOfMemoryError):
        client.pipeline().delete("a").incr("a").execute()
    assert (client.delete("b"), client.mget("a", "b")) == (1, [b"1", None])
    store.control.measure(Measurements())
    assert client.set("a", 3)


@real_kiwi
def test_info_adds_up_the_engines_counters(client):
    before = client.info("vector")["vector_flat_queries_total"]
    for key in ("foo", "bar"):
        client.execute_command("VADD", key, "VALUES", 2, 1, 0, "a", "NOQUANT")
        client.execute_command("VSIM", key, "ELE", "a")
    assert client.info()["vector_flat_queries_total"] == before + 2
