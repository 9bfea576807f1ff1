"""Concurrent writers of all six types, and a model of what the server must hold afterwards.

    with Workload(address, seed=1, writers=8) as load:
        load.wait_for_writes(200)
        ...  # reshard, restart or kill the engine
        load.wait_for_writes(200)
    assert load.differences(read_server(address)) == []  # or the parsed lines of a dump
    print(load.acknowledged, load.longest_gap_seconds)

Each key has one writer, and a list of the states it may be in. A command with no reply, or one that
races with the key's expiry, leaves several, and reading the key back settles which. A writer also
reads each key before its first write on a new connection, so a later write cannot hide a loss.

The seed is part of every key, so use another for a second workload on the same store.
"""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import redis

from kiwi_sandbox.readback import Client, as_list, differences

KINDS = ("string", "hash", "set", "list", "zset", "vectorset")
ODD_ENDINGS = ("", "", "\0", "\0\0x", "\xff\xfe", "{tag}")
BUSY_KEYS = 30
LONG_LIST = 150
FAR_SECONDS = 100_000
RETRY_SECONDS = 0.02
PATIENCE_SECONDS = 120


def absent(key):
    return {"key": key, "type": "none"}


def after(state, command):
    """What a command makes of a live or absent key. `expire_at` keeps its milliseconds here."""
    name, key, *arguments = command
    value = state.get("value")

    def holding(kind, new):
        if not new:
            return absent(key)
        return {"key": key, "type": kind, "expire_at": state.get("expire_at"), "value": new}

    def ranked(scores):
        pairs = sorted(scores.items(), key=lambda pair: (pair[1], pair[0]))
        return holding("zset", [list(pair) for pair in pairs])

    def without(name):
        return {other: one for other, one in dict(value or {}).items() if other != name}

    match name, *arguments:
        case ("DEL",):
            return absent(key)
        case ("PERSIST",):
            return state | {"expire_at": None} if value else state
        case "PEXPIREAT", milliseconds:
            return state | {"expire_at": milliseconds / 1000} if value else state
        case "SET", text:
            return holding("string", text) | {"expire_at": None}
        case "APPEND", text:
            return holding("string", (value or "") + text)
        case "HSET", field, text:
            return holding("hash", (value or {}) | {field: text})
        case "HDEL", field:
            return holding("hash", without(field))
        case "SADD", *members:
            return holding("set", sorted({*(value or ()), *members}))
        case "SREM", member:
            return holding("set", sorted({*(value or ())} - {member}))
        case "RPUSH", *elements:
            return holding("list", [*(value or ()), *elements])
        case "LPUSH", element:
            return holding("list", [element, *(value or ())])
        case ("LPOP",):
            return holding("list", (value or [])[1:])
        case ("RPOP",):
            return holding("list", (value or [])[:-1])
        case "ZADD", score, member:
            return ranked(dict(value or ()) | {member: score})
        case "ZREM", member:
            return ranked(without(member))
        case "VADD", "VALUES", _, *vector, element, "NOQUANT":
            return holding("vectorset", (value or {}) | {element: vector})
        case "VREM", element:
            return holding("vectorset", without(element))
    raise ValueError(f"no model of {command}")


def as_seen(states, start, end):
    """What the states can look like at some moment between two times."""
    seen = []
    for state in states:
        expiry = state.get("expire_at") or float("inf")
        if expiry >= start:
            seen.append(state)
        if expiry <= end:
            seen.append(absent(state["key"]))
    return [state for index, state in enumerate(seen) if state not in seen[:index]]


def matching(states, entry):
    return [state for state in states if not differences([state], [entry])]


class Writer:
    def __init__(self, client, name):
        self.states = {}
        self.faults = []
        self.acknowledged = self.unanswered = 0
        self.longest_gap_seconds = 0.0
        self.lock = threading.Lock()
        self._client = client
        self._name = name
        self._random = random.Random(name)
        self._serial = 0
        self._read_on_this_connection = set()
        self._replied_at = time.monotonic()

    def run(self, stopping, pause_seconds):
        with closing(self._client):
            pause = 0
            while not stopping.wait(pause):
                try:
                    with self.lock:
                        self._step()
                    pause = pause_seconds
                except redis.RedisError:  # a stopping Kiwi also replies with errors
                    self._client.close()
                    self._read_on_this_connection.clear()
                    pause = RETRY_SECONDS
        self._end_gap()

    def _end_gap(self):
        now = time.monotonic()
        self.longest_gap_seconds = max(self.longest_gap_seconds, now - self._replied_at)
        self._replied_at = now

    def _step(self):
        self._client.connect()
        self._serial += 1
        key = self._choose_key()
        if key in self.states and (
            len(self.states[key]) > 1 or key not in self._read_on_this_connection
        ):
            self._read_back(key)
        self._read_on_this_connection.add(key)
        states = self.states.get(key, [absent(key)])
        sent_at = time.time()
        command = self._choose_command(as_seen(states, sent_at, sent_at)[0])
        is_certain = False
        try:
            self._client.ask(*command)
            is_certain = True
        finally:
            before = as_seen(states, sent_at, time.time())
            applied = [after(state, command) for state in before]
            self.states[key] = applied if is_certain else applied + before
            self.acknowledged += is_certain
            self.unanswered += not is_certain
        self._end_gap()

    def _read_back(self, key):
        asked_at = time.time()
        entry = self._client.read(key)
        possible = as_seen(self.states[key], asked_at, time.time())
        self._end_gap()
        settled = matching(possible, entry)
        if not settled:
            self.faults += differences(possible[:1], [entry])
        self.states[key] = settled or [entry]

    def _choose_key(self):
        luck = self._random.random()
        if luck < 0.04:
            return f"{self._name}:long"
        if luck < 0.2:  # never written again, so it keeps the evidence of its moment
            return f"{self._name}:once:{self._serial}"
        number = self._random.randrange(BUSY_KEYS)
        return f"{self._name}:{number}{ODD_ENDINGS[number % len(ODD_ENDINGS)]}"

    def _choose_command(self, state):
        key, kind, luck = state["key"], state["type"], self._random.random()
        if key.endswith(":long"):
            if kind == "none":
                return "RPUSH", key, *(f"first {index}" for index in range(LONG_LIST))
            is_full = len(state["value"]) >= 2 * LONG_LIST
            return ("RPOP", key) if is_full else ("LPUSH", key, self._text())
        if kind == "none":
            return self._addition(self._random.choice(KINDS), key)
        if state["expire_at"] and luck < 0.3:
            return "PERSIST", key
        if luck < 0.65:
            return self._addition(kind, key)
        if luck < 0.77:
            return self._removal(state)
        if luck < 0.9:
            seconds = self._random.choice((0.05, 0.5, 2, FAR_SECONDS + 10 * self._serial))
            return "PEXPIREAT", key, int((time.time() + seconds) * 1000)
        return ("DEL", key) if luck < 0.96 else ("SET", key, self._binary())

    def _addition(self, kind, key):
        choose = self._random.choice
        name = f"m{self._random.randrange(12)}"
        match kind:
            case "string":
                return choose(("SET", "APPEND")), key, self._binary()
            case "hash":  # one field, because Kiwi writes each of several on its own
                return "HSET", key, name, self._text()
            case "set":
                return "SADD", key, name, self._text()
            case "list":
                return choose(("LPUSH", "RPUSH")), key, self._binary()
            case "zset":
                return "ZADD", key, self._random.randint(-40, 40) / 8, name
        vector = [self._random.randint(1, 99) for _ in range(3)]
        return "VADD", key, "VALUES", 3, *vector, name, "NOQUANT"

    def _removal(self, state):
        key, kind = state["key"], state["type"]
        if kind == "string":
            return "DEL", key
        if kind == "list":
            return self._random.choice(("LPOP", "RPOP")), key
        names = list(dict(state["value"]) if kind == "zset" else state["value"])
        command = {"hash": "HDEL", "set": "SREM", "zset": "ZREM", "vectorset": "VREM"}[kind]
        return command, key, self._random.choice(names)

    def _text(self):
        return f"write {self._serial}"

    def _binary(self):
        return self._text() + self._random.randbytes(self._random.randrange(40)).decode("latin-1")


class Workload:
    """`existing` is what the server already holds, as entries. Any other key counts as extra.

    Each writer rests `pause_seconds` between commands. The engine may be down when the block ends.
    """

    def __init__(self, address, *, seed, writers=8, password=None, existing=(), pause_seconds=0.01):
        self._connect = lambda: Client(address, password=password, timeout_seconds=PATIENCE_SECONDS)
        self._names = [f"load:{seed}:{index}" for index in range(writers)]
        self._existing = as_list(existing)
        self._pause_seconds = pause_seconds
        self._stopping = threading.Event()
        self._stopped_at = None

    def __enter__(self):
        self._writers = [Writer(self._connect(), name) for name in self._names]
        self._pool = ThreadPoolExecutor(len(self._writers))
        self._running = [
            self._pool.submit(writer.run, self._stopping, self._pause_seconds)
            for writer in self._writers
        ]
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._pool.shutdown()
        self._stopped_at = time.time()
        for running in self._running:
            running.result()

    @property
    def acknowledged(self):
        return sum(writer.acknowledged for writer in self._writers)

    @property
    def unanswered(self):
        """Writes that were sent, and got an error or no reply."""
        return sum(writer.unanswered for writer in self._writers)

    @property
    def longest_gap_seconds(self):
        """The longest that any one writer went without a reply."""
        return max(writer.longest_gap_seconds for writer in self._writers)

    def wait_for_writes(self, count):
        """Until `count` more have been acknowledged."""
        goal = self.acknowledged + count
        self._until(f"{count} more writes", lambda: self.acknowledged >= goal)

    def flush_all(self):
        """Holds the writers, and repeats FLUSHALL until it is acknowledged: it is not atomic."""
        with ExitStack() as stack:
            for writer in self._writers:
                stack.enter_context(writer.lock)
            self._until("a reply to FLUSHALL", self._try_flush)
            self._existing = [absent(entry["key"]) for entry in self._existing]
            for writer in self._writers:
                writer.states = {key: [absent(key)] for key in writer.states}

    def _try_flush(self):
        try:
            with closing(self._connect()) as client:
                return client.ask("FLUSHALL")
        except redis.RedisError:
            return False

    def _until(self, what, is_done):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not is_done():
            for running in self._running:
                if running.done():
                    running.result()
            assert time.monotonic() < deadline, f"timed out waiting for {what}"
            time.sleep(RETRY_SECONDS)

    def differences(self, actual):
        """Those of keys read after the block ended, and those that the writers met on the way."""
        assert self._stopped_at, "leave the `with` block first"
        actual = as_list(actual)
        found = {entry["key"]: entry for entry in actual}
        expected, now = list(self._existing), time.time()
        for writer in self._writers:
            for key, states in writer.states.items():
                possible = as_seen(states, self._stopped_at, now)
                expected.append((matching(possible, found.get(key, absent(key))) or possible)[0])
        met = [f"while writing: {fault}" for writer in self._writers for fault in writer.faults]
        return met + differences(expected, actual)
