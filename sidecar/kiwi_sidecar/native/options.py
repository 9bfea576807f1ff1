"""RocksDB option objects. Each is made once and lives as long as the process."""

import functools
from ctypes import c_double
from dataclasses import dataclass
from enum import Enum

from kiwi_sidecar.native import call, checked

MEBIBYTE = 1 << 20
# Both are shared by every database in the process, so memory does not grow with their number.
BLOCK_CACHE_BYTES = 32 * MEBIBYTE
MEMTABLE_BYTES = 48 * MEBIBYTE


class Mode(Enum):
    CREATE = "create_if_missing=true;create_missing_column_families=true;error_if_exists=true"
    ADD_FAMILIES = "create_missing_column_families=true"
    READ_WRITE = "create_missing_column_families=false"
    # The next open finds no identity in the MANIFEST, and without an IDENTITY file makes a new one.
    FORGET_IDENTITY = "write_dbid_to_manifest=false"
    # Weighs deletions by the tables' statistics, so the same compactions are due as in Kiwi.
    AS_KIWI = "skip_stats_update_on_db_open=false"
    AS_KIWI_WITH_EVERY_TABLE = "skip_stats_update_on_db_open=false;max_open_files=-1"
    # For scans. It has no block cache, so each open table holds its own index.
    READ_ONLY = "max_open_files=20"
    READ_ONLY_AS_KIWI = "max_open_files=20;skip_stats_update_on_db_open=false"

    @property
    def is_read_only(self) -> bool:
        return self in (Mode.READ_ONLY, Mode.READ_ONLY_AS_KIWI)


@dataclass(frozen=True)
class FamilyOptions:
    name: str
    comparator: int  # a `rocksdb_comparator_t*`, or 0 for bytewise order
    bloom_filter: bool
    block_size: int
    compacts: bool = True
    has_dynamic_levels: bool = True
    compresses: bool = True  # below level 0, and in tables that are written apart
    overrides: tuple[tuple[str, int], ...] = ()  # by RocksDB's names


DEFAULT_FAMILY = FamilyOptions("default", comparator=0, bloom_filter=False, block_size=4096)


def _parse(text: str) -> int:
    defaults, options = call("options_create"), call("options_create")
    checked("get_options_from_string", defaults, text.encode(), options)
    call("options_destroy", defaults)
    return options


@functools.cache
def _block_cache() -> int:
    options = call("lru_cache_options_create")
    call("lru_cache_options_set_capacity", options, BLOCK_CACHE_BYTES)
    call("lru_cache_options_set_num_shard_bits", options, 1)  # a shard must hold large indexes
    return call("cache_create_lru_opts", options)


@functools.cache
def _memtable_budget() -> int:
    return call("write_buffer_manager_create", MEMTABLE_BYTES, False)


@functools.cache
def database_options(mode: Mode) -> int:
    options = _parse(
        "max_open_files=64;table_cache_numshardbits=0;"
        "max_file_opening_threads=1;skip_stats_update_on_db_open=true;"
        "advise_random_on_open=false;"  # or the kernel would not read ahead of a scan
        "info_log_level=ERROR_LEVEL;keep_log_file_num=2;allow_fallocate=false;"
        "stats_dump_period_sec=0;stats_persist_period_sec=0;"
        # The last flush is in the pause, and mostly waits for the disk.
        "max_background_flushes=16;max_background_compactions=1;" + mode.value
    )
    if not mode.is_read_only:
        call("options_set_write_buffer_manager", options, _memtable_budget())
    return options


@functools.cache
def family_options(family: FamilyOptions, *, only_scans: bool = False) -> int:
    codec = "kLZ4Compression" if family.compresses else "kNoCompression"
    options = _parse(
        f"compression_per_level=kNoCompression:{codec};"
        f"level_compaction_dynamic_level_bytes={family.has_dynamic_levels:d};"
        f"write_buffer_size={MEMTABLE_BYTES // 2};arena_block_size=65536;ttl=0;"
        "memtable_batch_lookup_optimization=true;"
        # Few compactions, yet well below the 20 files at which Kiwi slows its writes.
        f"level0_file_num_compaction_trigger=8;disable_auto_compactions={not family.compacts:d}"
        + "".join(f";{name}={value}" for name, value in family.overrides)
    )
    table = call("block_based_options_create")
    call("block_based_options_set_format_version", table, 7)
    call("block_based_options_set_block_size", table, family.block_size)
    if only_scans:  # asking a cache for each block would make them a third slower
        call("block_based_options_set_no_block_cache", table, True)
    else:
        call("block_based_options_set_block_cache", table, _block_cache())
        call("block_based_options_set_cache_index_and_filter_blocks", table, True)
    if family.bloom_filter and not only_scans:
        bloom = call("filterpolicy_create_bloom_full", c_double(10))
        call("block_based_options_set_filter_policy", table, bloom)
    call("options_set_block_based_table_factory", options, table)
    call("block_based_options_destroy", table)
    if family.comparator:
        call("options_set_comparator", options, family.comparator)
    return options


@functools.cache
def configured(kind: str, **settings: int) -> int:
    """A `rocksdb_KIND_t` with `rocksdb_KIND_set_NAME` called for each setting."""
    options = call(f"{kind}_create")
    for name, value in settings.items():
        call(f"{kind}_set_{name}", options, value)
    return options


@functools.cache
def write_options(*, wal: bool) -> int:
    options = call("writeoptions_create")
    call("writeoptions_disable_WAL", options, not wal)
    call("writeoptions_set_memtable_insert_hint_per_batch", options, True)
    return options
