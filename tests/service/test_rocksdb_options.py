"""What we assume of each RocksDB setting, against the OPTIONS file that Kiwi writes."""

import re
import resource

import pytest

from kiwi_model.settings import USER_SETTINGS, check_settings, in_effect
from kiwi_sidecar.formats.compaction_rules import CompactionRules
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi.instance import open_instance
from tests.support.engines import real_kiwi, serve

pytestmark = real_kiwi

INT32, INT64, MONTH = 2**31 - 1, 2**63 - 1, 30 * 86400
CODECS = "kNoCompression:" * 3 + "{0}:{0}:{0}:{0}"
MOST_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)[0]

# Each setting's option, and what RocksDB makes of its edge values.
EDGES = {
    "compression-type": (
        "compression_per_level",
        {
            "none": CODECS.format("kNoCompression"),
            "no": CODECS.format("kNoCompression"),
            "snappy": CODECS.format("kSnappyCompression"),
            "lz4": CODECS.format("kLZ4Compression"),
            "ZSTD": CODECS.format("kZSTD"),
            "zlib": CODECS.format("kZlibCompression"),
        },
    ),
    "enable-pipelined-write": ("enable_pipelined_write", {"0": "false", "ON": "true"}),
    "level-compaction-dynamic-level-bytes": (
        "level_compaction_dynamic_level_bytes",
        dict.fromkeys(["no", "False", "OFF", "0"], "false")
        | dict.fromkeys(["yes", "True", "ON", "1"], "true"),
    ),
    "level0-file-num-compaction-trigger": (
        "level0_file_num_compaction_trigger",
        {1: 1, INT32: INT32},
    ),
    # RocksDB raises each of these two to the trigger below it.
    "level0-slowdown-writes-trigger": ("level0_slowdown_writes_trigger", {1: 4, INT32: INT32}),
    "level0-stop-writes-trigger": ("level0_stop_writes_trigger", {1: 20, INT32: INT32}),
    "max-background-jobs": ("max_background_jobs", {1: 1, 1024: 1024}),
    "max-open-files": ("max_open_files", {-1: -1, 0: 20, INT32: MOST_FILES}),
    "max-subcompactions": ("max_subcompactions", {0: 0, 1024: 1024}),
    "max-write-buffer-number": ("max_write_buffer_number", {1: 2, INT32: INT32}),
    "min-write-buffer-number-to-merge": ("min_write_buffer_number_to_merge", {1: 1, INT32: 1}),
    "periodic-second": (
        "periodic_compaction_seconds",
        {0: MONTH, 1: 3600, 3601: 3601, INT64: INT64},
    ),
    "target-file-size-base": ("target_file_size_base", {2**16: 2**16, 2**36: 2**36}),
    "ttl-second": ("ttl", {0: MONTH, 1: MONTH, INT64: MONTH}),
    "write-buffer-size": ("write_buffer_size", {2**16: 2**16, 2**36: 2**36}),
}
# No setting may move these from RocksDB's defaults, with which we settle the vector sets.
SHAPE = (
    "compaction_style",
    "max_bytes_for_level_base",
    "max_bytes_for_level_multiplier",
    "num_levels",
    "skip_stats_update_on_db_open",
)


def options_in(instance):
    """The database's, and the vector family's."""
    text = max(instance.glob("OPTIONS-*")).read_text()
    sections = re.findall(r'^\[(?:DBOptions|CFOptions "vector_data_cf")\]([^[]*)', text, re.M)
    return dict(re.findall(r"^ +(\w+)=(.*)", "".join(sections), re.M))


def kiwis_options(settings, directory):
    """Also checks our compaction rules against them."""
    check_settings(settings)
    config = "".join(f"{key}={value}\n" for key, value in in_effect(settings).items())
    with serve(directory / "data", instances=1, config=config):
        pass
    instance = directory / "data" / "0"
    found = options_in(instance)
    assert CompactionRules.of(settings) == CompactionRules(
        level_zero_trigger=int(found["level0_file_num_compaction_trigger"]),
        periodic_seconds=int(found["periodic_compaction_seconds"]),
        ttl_seconds=int(found["ttl"]),
        has_dynamic_levels=found["level_compaction_dynamic_level_bytes"] == "true",
        opens_every_table=found["max_open_files"] == "-1",
    )
    open_instance(instance, Mode.AS_KIWI).close()
    ours = options_in(instance)
    assert [ours[name] for name in SHAPE] == [found[name] for name in SHAPE]
    return found


def test_every_rocksdb_setting_has_its_edges_here():
    assert {f"rocksdb-{name}" for name in EDGES} == {
        key for key in USER_SETTINGS if key.startswith("rocksdb-")
    }


def test_the_defaults(tmp_path):
    found = kiwis_options({}, tmp_path)
    assert (found["write_buffer_size"], found["max_background_jobs"]) == (str(64 << 20), "4")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        pytest.param(name, value, marks=[] if name == "periodic-second" else pytest.mark.slow)
        for name, (_, edges) in EDGES.items()
        for value in edges
    ],
)
def test_an_edge_value(name, value, tmp_path):
    option, edges = EDGES[name]
    assert kiwis_options({f"rocksdb-{name}": str(value)}, tmp_path)[option] == str(edges[value])
