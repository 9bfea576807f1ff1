"""Well-known clients, with their default settings and the URL that users are given."""

import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families

from tests.support.engines import HOST, free_port, real_kiwi
from tests.support.routing import until, valkey
from tests.support.serving import is_listening, serving
from tests.support.volumes import kiwi_store

PASSWORD = "s3=cret"
HERE = Path(__file__).parent


@pytest.fixture(scope="module", params=["Kiwi", "Redis"])
def address(request, tmp_path_factory):
    volume = tmp_path_factory.mktemp("clients") / "volume"
    kiwi_store("init", volume, "--instances", 3, "--routing", request.param)
    with serving(volume, 3, routing=request.param, password=PASSWORD) as service:
        yield service.address


@pytest.fixture
def url(address):
    url = "redis://default:{}@{}:{}".format(PASSWORD, *address)
    with redis.from_url(url) as client:
        client.flushall()
    return url


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("options", [{}, {"protocol": 2}, {"protocol": 3}], ids=str)
def test_redis_py(url, options):
    keys = sorted(b"key:%d" % number for number in range(20))
    with redis.from_url(url, **options) as client:
        assert client.mset(dict(zip(keys, keys, strict=True)))
        for is_transaction in (True, False):
            with client.pipeline(transaction=is_transaction) as pipeline:
                for key in keys:
                    pipeline.get(key)
                assert pipeline.execute() == keys == client.mget(keys)
        assert sorted(set(client.scan_iter("key:*"))) == keys
        assert client.unlink(*keys, "absent") == 20

        assert [client.set("lock", who, ex=600, nx=True) for who in "ab"] == [True, None]
        assert (client.get("lock"), round(client.ttl("lock") / 60)) == (b"a", 10)
        assert client.hset("user", mapping={"name": "Ada", "city": "London"}) == 2
        assert client.hgetall("user") == {b"name": b"Ada", b"city": b"London"}
        assert (client.zadd("scores", {"a": 1.5}), client.zscore("scores", "a")) == (1, 1.5)
        assert client.info()["role"] == "master"


def test_redis_py_tries_a_transaction_again_after_a_conflict(url):
    seen = []

    def double(pipeline):
        seen.append(int(pipeline.get("n")))
        if len(seen) == 1:
            client.incr("n")
        pipeline.multi()
        pipeline.set("n", seen[-1] * 2)

    with redis.from_url(url) as client:
        client.set("n", 1)
        client.transaction(double, "n")
        assert (seen, client.get("n")) == ([1, 2], b"4")


def test_the_cache_and_sessions_of_django(url):
    run(sys.executable, HERE / "django_site.py", url)
    with redis.from_url(url) as client:
        (session,) = client.keys("*sessions*")
        assert round(client.ttl(session) / 86400) == 14


@pytest.mark.parametrize("protocol", ["-2", "-3"])
def test_valkey_cli(url, protocol):
    cli = [valkey("valkey-cli"), "-u", url, protocol]
    lines = "SET foo 1\r\nSET bar 'two words'\r\nRPUSH queue a b c\r\nHSET user name Ada\r\n"
    assert "errors: 0, replies: 4" in run(*cli, "--pipe", input=lines)
    assert run(*cli, "MGET", "bar", "foo").splitlines() == ["two words", "1"]
    assert sorted(run(*cli, "--scan").split()) == ["bar", "foo", "queue", "user"]
    biggest = re.findall(r"Biggest +(\w+) found \W+(\w+)\W+ has (\d+)", run(*cli, "--bigkeys"))
    assert sorted(biggest) == [
        ("hash", "user", "1"),
        ("list", "queue", "3"),
        ("string", "bar", "9"),
    ]


def test_valkey_benchmark(url):
    options = "-t ping,set,get,incr,lpush,mset -n 100 -c 25 -P 2 -r 100000 --csv"
    output = run(valkey("valkey-benchmark"), "-u", url, *options.split())
    assert len(list(csv.DictReader(output.splitlines()))) == 7
    with redis.from_url(url) as client:
        assert client.llen("mylist") >= 100


@pytest.fixture(scope="module")
def node_project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    packages = ["ioredis@6", "redis@6"]
    run("npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit", *packages)
    return shutil.copy(HERE / "node_clients.js", folder)


@pytest.mark.compatibility
def test_ioredis_and_node_redis(url, node_project):
    assert run("node", node_project, url) == "done\n"


@pytest.mark.compatibility
def test_go_redis(url, go_program):
    assert json.loads(run(go_program("./client"), url)) == {
        "setnx": False,
        "minutes": 60,
        "getdel": "ada",
        "absent": True,
        "hgetall": {"name": "Ada", "city": "London"},
        "zrange": [{"Score": 1.5, "Member": "a"}, {"Score": 2, "Member": "b"}],
        "conflict": True,
        "count": 1,
        "arity": 2,
    }


@pytest.fixture
def scrape(url, go_program):
    """Gives all the samples of a redis_exporter."""
    address = HOST, free_port()
    listen = "{}:{}".format(*address)
    program = go_program("github.com/oliver006/redis_exporter")

    def scrape():
        with build_opener(ProxyHandler({})).open(f"http://{listen}/metrics") as page:
            families = text_string_to_metric_families(page.read().decode())
        return [sample for family in families for sample in family.samples]

    command = [program, "--redis.addr", url, "--web.listen-address", listen]
    with subprocess.Popen(command, env={}) as exporter:
        try:
            until(lambda: is_listening(address))
            yield scrape
        finally:
            exporter.kill()


def value(samples, name, **labels):
    (found,) = (x.value for x in samples if x.name == name and labels.items() <= x.labels.items())
    return found


@real_kiwi
@pytest.mark.compatibility
def test_redis_exporter(url, scrape):
    with redis.from_url(url) as client:
        client.set("key:0", 1)
        before = scrape()
        for number in range(25):
            client.set(f"key:{number}", number)
        after = until(lambda: value(now := scrape(), "redis_db_keys", db="db0") == 25 and now)

    def growth(name, **labels):
        return value(after, name, **labels) - value(before, name, **labels)

    assert value(after, "redis_up") == value(after, "redis_instance_info", role="master") == 1
    assert value(after, "redis_connected_clients") >= 2
    assert value(after, "redis_memory_used_bytes") > 500_000
    assert growth("redis_commands_total", cmd="set") == 25
    assert growth("redis_commands_duration_seconds_total", cmd="set") > 0
    assert growth("redis_commands_processed_total") >= 25
