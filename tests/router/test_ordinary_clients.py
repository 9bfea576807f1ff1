import csv
import shutil
import subprocess

import pytest
import redis

from tests.support.routing import valkey

PASSWORD = "s3=cret"
NODE_SCRIPT = """
const assert = require("assert"), url = process.argv[2];
const keys = Array.from({length: 30}, (_, number) => "key:" + number).sort();
(async () => {
  const io = new (require("ioredis"))(url, {connectionName: "io"});
  await io.mset(keys.flatMap(key => [key, key]));
  assert.deepEqual(await Promise.all(keys.map(key => io.get(key))), keys);
  assert.deepEqual((await io.scanStream().toArray()).flat().sort(), keys);
  await io.quit();
  for (const RESP of [2, 3]) {
    const client = await require("redis").createClient({url, RESP}).connect();
    assert.deepEqual(await client.mGet([...keys, "absent"]), [...keys, null]);
    assert.equal(await client.incr("count"), RESP - 1);
    await client.close();
  }
  console.log("done");
})();
"""


@pytest.fixture
def url(store):
    store.route(password=PASSWORD)
    return "redis://default:{}@{}:{}".format(PASSWORD, *store.address)


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize("options", [{}, {"protocol": 2}, {"protocol": 3}])
def test_redis_py(url, options):
    keys = sorted(b"key:%d" % number for number in range(20))
    with redis.from_url(url, client_name="mine", **options) as client:
        assert client.mset(dict(zip(keys, keys, strict=True)))
        with client.pipeline(transaction=False) as pipeline:
            for key in keys:
                pipeline.get(key)
            assert pipeline.execute() == keys == client.mget(keys)
        assert sorted(client.scan_iter("key:*")) == keys
        assert client.delete(*keys, "absent") == 20
        assert client.info()["redis_mode"] == "standalone"


@pytest.mark.parametrize("protocol", ["-2", "-3"])
def test_valkey_cli(url, protocol):
    cli = [valkey("valkey-cli"), "-u", url, protocol]
    assert "errors: 0, replies: 2" in run(*cli, "--pipe", input="SET foo 1\r\nSET bar 2\r\n")
    assert run(*cli, "MGET", "bar", "foo").split() == ["2", "1"]
    assert sorted(run(*cli, "--scan").split()) == ["bar", "foo"]


def test_valkey_benchmark(url):
    options = "-t ping,set,get,incr,lpush,mset -n 100 -c 25 -P 2 -r 100000 --csv"
    output = run(valkey("valkey-benchmark"), "-u", url, *options.split())
    assert len(list(csv.DictReader(output.splitlines()))) == 7
    with redis.from_url(url) as client:
        assert client.llen("mylist") >= 100


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js")
def test_ioredis_and_node_redis(url, tmp_path):
    run("npm", "install", "--prefix", tmp_path, "--ignore-scripts", "ioredis@6", "redis@6")
    (tmp_path / "script.js").write_text(NODE_SCRIPT)
    assert run("node", "script.js", url, cwd=tmp_path, timeout=60) == "done\n"
