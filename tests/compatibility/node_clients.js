// Uses the store at a URL through ioredis and node-redis, with their default settings.
const assert = require("assert");
const Redis = require("ioredis");
const { createClient, WatchError } = require("redis");

const url = process.argv[2];
const keys = Array.from({ length: 30 }, (_, number) => "key:" + number).sort();

async function ioredis() {
  const client = new Redis(url);
  await client.mset(keys.flatMap((key) => [key, key]));
  assert.deepEqual(await Promise.all(keys.map((key) => client.get(key))), keys);
  assert.deepEqual([...new Set((await client.scanStream().toArray()).flat())].sort(), keys);
  assert.equal(await client.set("lock", "a", "PX", 60000, "NX"), "OK");
  assert.equal(await client.set("lock", "b", "PX", 60000, "NX"), null);
  const replies = await client.multi().hset("user", { name: "Ada" }).hgetall("user").exec();
  assert.deepEqual(replies, [[null, 1], [null, { name: "Ada" }]]);
  await client.quit();
}

async function nodeRedis(options) {
  const client = await createClient({ url, ...options }).connect();
  assert.deepEqual(await client.mGet([...keys, "absent"]), [...keys, null]);
  assert.deepEqual({ ...(await client.hGetAll("user")) }, { name: "Ada" });
  const scored = client.multi().unlink("z").zAdd("z", { value: "a", score: 1.5 }).zScore("z", "a");
  assert.strictEqual((await scored.exec())[2], 1.5);
  await client.watch("count");
  await client.incr("count");
  await assert.rejects(client.multi().del("count").exec(), WatchError);
  await client.close();
}

(async () => {
  await ioredis();
  for (const options of [{}, { RESP: 2 }, { RESP: 3 }]) await nodeRedis(options);
  console.log("done");
})();
