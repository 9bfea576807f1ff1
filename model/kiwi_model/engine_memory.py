"""Fits Kiwi's cache and write buffers to a memory limit, of which Kiwi itself knows nothing.

The limit is for all of a store's engines together, since they share one container.
"""

from collections.abc import Mapping
from typing import NamedTuple

from kiwi_model.reasons import SettingReason
from kiwi_model.refusal import Finding
from kiwi_model.settings import DEFAULT_CACHE, is_off, memory_bytes
from kiwi_model.topology.model import Routing, Topology

_MIB = 1 << 20
_CACHE, _BUFFER = "memory", "rocksdb-write-buffer-size"
_DEFAULT_BUFFER_BYTES = 64 * _MIB
_FAMILIES = 7  # of an instance, each with its own write buffers
_LEAST_BYTES = _MIB  # of a derived value
_ENGINE_BYTES, _INSTANCE_BYTES = 16 * _MIB, _MIB  # when idle
_REHEARSAL_BYTES = 32 * _MIB  # beyond an idle engine
_SPARE_SHARE = 1 / 4  # of the limit: for requests, indexes, compactions and a rehearsal
_CACHE_SHARE = 1 / 3  # of the rest, if neither is set


class Engines(NamedTuple):
    processes: int
    instances: int  # in all of them

    @classmethod
    def of(cls, topology: Topology) -> "Engines":
        count = topology.db_instance_num
        return cls(count if topology.routing is Routing.REDIS else 1, count)

    @property
    def idle_bytes(self) -> int:
        return self.processes * _ENGINE_BYTES + self.instances * _INSTANCE_BYTES


def rehearsal_bytes(topology: Topology) -> int:
    """For one engine of that topology."""
    engines = Engines.of(topology)
    return engines.idle_bytes // engines.processes + _REHEARSAL_BYTES


def fitted(settings: Mapping[str, str], engines: Engines, limit: int | None) -> dict[str, str]:
    """Lowers the defaults that are too large. What the user has set stays, and so counts first."""
    result = dict(settings)
    if limit is None:
        return result
    budget = int(limit * (1 - _SPARE_SHARE)) - engines.idle_bytes

    def lower(key: str, default: int, size: float) -> None:
        if key not in settings and size < default:
            result[key] = str(max(int(size), _LEAST_BYTES))

    caches, buffers = _cache_count(settings, engines), _buffer_count(settings, engines)
    for_cache = budget - buffers * _buffer_size(settings)
    if _BUFFER not in settings:
        for_cache = max(for_cache, int(budget * _CACHE_SHARE))
    lower(_CACHE, _cache_size({}), for_cache / caches)
    lower(_BUFFER, _DEFAULT_BUFFER_BYTES, (budget - caches * _cache_size(result)) / buffers)
    return result


def most_bytes(settings: Mapping[str, str], engines: Engines) -> int:
    """With every cache and write buffer full."""
    return engines.idle_bytes + sum(_caches_and_buffers(settings, engines))


def misfit(settings: Mapping[str, str], topology: Topology, limit: int | None) -> Finding | None:
    engines = Engines.of(topology)
    in_use = fitted(settings, engines, limit)
    if limit is None:
        return None
    if (most := most_bytes(in_use, engines)) <= limit:
        return _starved(settings, engines, limit)
    caches, buffers = _caches_and_buffers(in_use, engines)
    own = " or ".join(key for key in (_CACHE, _BUFFER) if key in settings)
    return Finding(
        reason=SettingReason.SETTINGS_EXCEED_MEMORY,
        expected=f"Kiwi to fit in its {limit // _MIB:,} MiB of memory",
        found=f"that with {topology} it can grow to {most // _MIB:,} MiB, of which "
        f"{caches // _MIB:,} MiB are cache and {buffers // _MIB:,} MiB write buffers",
        next_step="Raise the limit (`spec.resources`), or "
        + (f"lower or remove the setting {own}" if own else "use fewer instances or write buffers")
        + ". Otherwise Kiwi may be killed under load.",
    )


def _starved(settings: Mapping[str, str], engines: Engines, limit: int) -> Finding | None:
    """One setting can fit, and yet leave the other so little that Kiwi is slow."""
    least = str(_LEAST_BYTES)
    for own, other in ((_CACHE, _BUFFER), (_BUFFER, _CACHE)):
        without = {key: value for key, value in settings.items() if key != own}
        derived, unhindered = (
            fitted(one, engines, limit).get(other) for one in (settings, without)
        )
        if derived == least != unhindered:
            return Finding(
                reason=SettingReason.SETTINGS_EXCEED_MEMORY,
                expected=f"Kiwi's cache and write buffers to share its {limit // _MIB:,} MiB",
                found=f"that the setting {own} leaves only {_LEAST_BYTES // _MIB} MiB for {other}",
                next_step=f"Raise the limit (`spec.resources`), lower {own}, or set {other} too. "
                "Otherwise Kiwi may be slow.",
            )
    return None


def _caches_and_buffers(settings: Mapping[str, str], engines: Engines) -> tuple[int, int]:
    return (
        _cache_count(settings, engines) * _cache_size(settings),
        _buffer_count(settings, engines) * _buffer_size(settings),
    )


def _cache_count(settings: Mapping[str, str], engines: Engines) -> int:
    """A shared cache is divided among the engines, so it counts once."""
    return engines.instances if is_off(settings.get("share-block-cache", "yes")) else 1


def _cache_size(settings: Mapping[str, str]) -> int:
    return memory_bytes(settings.get(_CACHE, DEFAULT_CACHE)) or 0


def _buffer_count(settings: Mapping[str, str], engines: Engines) -> int:
    each = max(int(settings.get("rocksdb-max-write-buffer-number", 2)), 2)  # RocksDB's least
    return engines.instances * _FAMILIES * each


def _buffer_size(settings: Mapping[str, str]) -> int:
    return int(settings.get(_BUFFER, _DEFAULT_BUFFER_BYTES))
