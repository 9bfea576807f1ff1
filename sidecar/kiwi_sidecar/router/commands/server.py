"""What a store says of itself: INFO, CONFIG GET and COMMAND. Kiwi's own answers are constants."""

import os
import platform
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from time import monotonic

import psutil

from kiwi_sidecar.router import patterns, resp
from kiwi_sidecar.router.commands.connection import REDIS_VERSION
from kiwi_sidecar.router.commands.counting import count_keys
from kiwi_sidecar.router.errors import SYNTAX, Rejection, Rerouted
from kiwi_sidecar.router.execution.context import Context
from kiwi_sidecar.router.execution.database import Database, together
from kiwi_sidecar.router.execution.request import Command, has_arity
from kiwi_sidecar.router.execution.session import Session
from kiwi_sidecar.router.execution.statistics import UNKNOWN

Fields = Mapping[str, object]

_VECTOR_COUNTER = re.compile(r"^(vector_\w+):(\d+)", re.MULTILINE)
_MOST_PATTERNS, _MOST_NAMES = 32, 1000
_ONLY_ON_REQUEST = "Commandstats"


async def info(db: Database, *names: bytes) -> bytes:
    """It waits for no engine that is away, and locks nothing."""
    db.job.needs_no_locks = True
    wanted = {name.lower().decode(errors="replace") for name in names} or {"default"}

    def is_wanted(section: str) -> bool:
        groups = {"all", "everything"} | (set() if section == _ONLY_ON_REQUEST else {"default"})
        return not wanted.isdisjoint({section.lower(), *groups})

    sections = {name: one for name, one in _own_sections(db.context).items() if is_wanted(name)}
    if is_wanted("Vector"):
        sections["Vector"] = await _vector_counters(db)
    if is_wanted("Keyspace"):
        count = await count_keys(db)
        line = f"keys={count.keys},expires={count.expiring},avg_ttl={count.mean_ttl_milliseconds}"
        sections["Keyspace"] = {"db0": line} if count.keys else {}
    text = "\r\n".join(
        f"# {name}\r\n" + "".join(f"{field}:{value}\r\n" for field, value in fields.items())
        for name, fields in sections.items()
    )
    return resp.verbatim(text.encode(), db.protocol)


def _own_sections(context: Context) -> dict[str, Fields]:
    measured, statistics = context.measurements, context.statistics
    uptime = int(monotonic() - context.started_at)
    memory = measured.memory_bytes + psutil.Process().memory_info().rss
    commands = statistics.by_command()
    calls = {name: sum(one.calls_by_latency) for name, one in commands.items() if name != UNKNOWN}
    return {
        "Server": {
            "redis_version": REDIS_VERSION,
            "server_name": "kiwi",
            "redis_mode": "standalone",
            "os": f"{platform.system()} {platform.release()} {platform.machine()}",
            "arch_bits": 64,
            "process_id": os.getpid(),
            "run_id": context.run_id,
            "tcp_port": context.port,
            "uptime_in_seconds": uptime,
            "uptime_in_days": uptime // 86_400,
        },
        "Clients": {
            "connected_clients": len(context.sessions),
            "maxclients": context.most_clients,
            "blocked_clients": 0,
            "total_watched_keys": len(context.watches.by_key),
        },
        "Memory": {
            "used_memory": memory,
            "used_memory_human": f"{memory / (1 << 20):.2f}M",
            "used_memory_rss": memory,
            "maxmemory": 0,
            "maxmemory_policy": "noeviction",
        },
        "Persistence": {"loading": 0},
        "Stats": {
            "total_connections_received": statistics.connections,
            "total_commands_processed": sum(calls.values()),
            "rejected_connections": statistics.rejected_connections,
            "evicted_keys": 0,
            "total_error_replies": sum(one.errors for one in commands.values()),
        },
        "Replication": {"role": "master", "connected_slaves": 0},
        _ONLY_ON_REQUEST: {
            f"cmdstat_{name}": f"calls={count},usec={commands[name].seconds * 1e6:.0f},"
            f"usec_per_call={commands[name].seconds * 1e6 / count:.2f},"
            f"rejected_calls=0,failed_calls={commands[name].errors}"
            for name, count in calls.items()
        },
        "Cluster": {"cluster_enabled": 0},
        "Store": {
            "routing": measured.routing,
            "db_instance_num": measured.db_instance_num,
            "disk_bytes": measured.disk_bytes,
        },
    }


async def _vector_counters(db: Database) -> Fields:
    engines, totals = db.context.engines, Counter[str]()
    version = engines.version

    async def add(number: int) -> None:
        with suppress(Rerouted):
            reply = await db.read(
                b"INFO", b"vector", place=number, is_valid=lambda: engines.version == version
            )
            totals.update({name: int(n) for name, n in _VECTOR_COUNTER.findall(reply.decode())})

    await together(add(number) for number in engines.owners if engines.serving[number])
    return {"index-kind": "flat", **totals}


def config(session: Session, action: bytes, *names: bytes) -> bytes:
    if action.lower() == b"set":
        raise Rejection("ERR settings cannot be changed by a command; change the store's own")
    if len(names) > _MOST_PATTERNS:
        raise Rejection(f"ERR CONFIG GET takes at most {_MOST_PATTERNS} patterns")
    context = session.context
    settings = {
        b"cluster-enabled": b"no",
        b"databases": b"1",
        b"maxclients": b"%d" % context.most_clients,
        b"maxmemory": b"0",
        b"maxmemory-policy": b"noeviction",
        b"notify-keyspace-events": b"",
        b"port": b"%d" % context.port,
        b"proto-max-bulk-len": b"%d" % context.engines.limits.request_bytes,
        b"timeout": b"0",
    }
    found = {
        name: resp.bulk(settings[name])
        for pattern in names
        for name in filter(patterns.glob(pattern.lower()), settings)
    }
    return resp.mapping(found, session.protocol)


def command(session: Session, *words: bytes) -> bytes:
    context, protocol = session.context, session.protocol
    enabled = {
        name.encode(): one for name, one in context.commands.items() if name not in context.disabled
    }
    match [word.lower() for word in words[:1]] + list(words[1:]):
        case [] | [b"info"]:
            return resp.array([_description(one, protocol) for one in enabled.values()])
        case [b"info", *names]:
            if len(names) > _MOST_NAMES:
                raise Rejection(f"ERR COMMAND INFO takes at most {_MOST_NAMES} names")
            found = (enabled.get(name.lower()) for name in names)
            return resp.array([_description(one, protocol) for one in found])
        case [b"count"]:
            return resp.integer(len(enabled))
        case [b"list"]:
            return resp.pack(enabled)
        case [b"getkeys", name, *arguments]:
            return _keys_in(enabled.get(name.lower()), [name, *arguments])
    raise Rejection(SYNTAX)


def _description(one: Command | None, protocol: int) -> bytes:
    if one is None:
        return resp.null(protocol)
    flags = [b"+write\r\n"] if one.is_write else [b"+readonly\r\n"] if one.key_places[0] else []
    flags += [b"+movablekeys\r\n"] if one.other_keys else []
    nothing = resp.set_header(0, protocol)  # of categories, tips, key specifications, subcommands
    return resp.array(
        [
            resp.bulk(one.name.encode()),
            resp.integer(one.arity),
            resp.set_header(len(flags), protocol) + b"".join(flags),
            *map(resp.integer, one.key_places),
            *[nothing] * 4,
        ]
    )


def _keys_in(one: Command | None, words: list[bytes]) -> bytes:
    if one is None:
        raise Rejection("ERR Invalid command specified")
    if not one.key_places[0]:
        raise Rejection("ERR The command has no key arguments")
    if not has_arity(words, one.arity):
        raise Rejection("ERR Invalid number of arguments specified for command")
    if one.other_keys and not one.other_keys(words):
        raise Rejection("ERR Invalid arguments specified for command")
    return resp.pack(one.keys_of(words))
