import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from kiwi_sidecar.cli import COMMANDS, HIDDEN_COMMANDS, main
from kiwi_sidecar.cli.options import ByteSize
from kiwi_sidecar.formats import RocksError
from tests.support.volumes import data_dir, kiwi_store_json

HEAVY = {"aiohttp", "numba", "numpy", "rich", "rocksdict", "kiwi_sidecar.native"}


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def imports_of(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "kiwi_sidecar.cli", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_short_commands_import_nothing_heavy(volume):
    assert imports_of("--help") & {*HEAVY, "click", "pydantic"} == {"click"}
    assert imports_of("status", volume) & {*HEAVY, "click"} == {"click"}


@pytest.mark.parametrize("name", [*COMMANDS, *HIDDEN_COMMANDS])
def test_every_command_takes_json(name):
    assert "--json" in invoke(name, "--help").stdout
    assert (f"\n  {name} " in invoke("--help").stdout) == (name in COMMANDS)


@pytest.mark.parametrize(
    "arguments",
    [
        "output",
        "reshard v --to 0",
        "reshard v --to 257",
        "reshard v --routing other",
        "reshard v --to 2 --abort",
        "reshard v --move 5:1 --abort",
        "reshard v --rate-limit 0",
        "reshard v --rate-limit fast",
        "run v --instances 3 --port 80",
        "run v --instances 3 --port 7379 --config hunter2",
        "run v --instances 3 --port 7379 --config memory=1 --config memory=2",
    ],
)
def test_bad_usage_exits_with_2(arguments):
    result = invoke(*arguments.split())
    assert result.exit_code == 2
    assert "hunter2" not in result.output


@pytest.mark.parametrize(
    ("move", "words"),
    [
        ("5", "write '5' as SLOTS:INSTANCE"),
        ("5:", "'' is not an instance"),
        ("5:256", "from 0 to 255"),
        ("5:1,6:2", "'5:1' is not a slot"),
        ("5,,6:1", "'' is not a slot"),
        ("\N{ARABIC-INDIC DIGIT FIVE}:1", "is not a slot"),
        ("9-5:1", "ends before it begins"),
        ("0-16384:1", "The last is 16383"),
    ],
)
def test_a_bad_move_is_explained(move, words):
    result = invoke("reshard", "v", "--move", move)
    assert (result.exit_code, words in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("text", "size"),
    [("512", 512), ("50Mi", 52_428_800), ("50 MiB", 52_428_800), ("1.5gb", 1_500_000_000)],
)
def test_sizes_are_read_as_kubernetes_reads_them(text, size):
    assert ByteSize().convert(text, None, None) == size


def test_a_refusal_exits_with_3_in_both_forms(tmp_path):
    as_json = kiwi_store_json("status", tmp_path, status=3)
    assert list(as_json) == ["reason", "expected", "found", "next_step"]
    as_text = invoke("status", tmp_path)
    assert (as_text.exit_code, as_text.stdout) == (3, "")
    assert all(part in as_text.stderr for part in as_json.values())


def test_a_missing_engine_is_never_replaced_by_the_stand_in(volume):
    result = CliRunner(env={"PATH": str(volume)}).invoke(
        main, ["run", str(volume), "--instances", "3", "--port", "7379"]
    )
    assert result.exit_code == 3
    assert "EngineMissing" in result.stderr


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (OSError(28, "No space left on device", "/v/meta"), "No space left on device: /v/meta"),
        (RocksError("Corruption: bad block"), "Corruption: bad block"),
    ],
)
def test_a_failure_below_us_is_a_message(monkeypatch, error, words):
    def fail():
        raise error

    monkeypatch.setitem(main.commands, "status", click.Command("status", callback=fail))
    result = invoke("status")
    assert result.exit_code == 3
    assert words in result.stderr


def test_status_has_the_manifest_at_the_top_level(volume):
    status = kiwi_store_json("status", volume.name, cwd=volume.parent)
    assert status.keys() >= {
        "slot_hash_algorithm",
        "slot_hash_version",
        "hashtag_rule_version",
        "slot_map_version",
        "slot_to_instance_checksum",
    }
    assert (status["db_instance_num"], status["slot_count"], status["phase"]) == (
        3,
        65536,
        "Stable",
    )
    assert status["data_dirs"] == [str(data_dir(volume))]
    instances = [(one["slots"], one["ranges"], one["disk_bytes"]) for one in status["instances"]]
    assert instances == [
        (slots, [], sum(path.stat().st_size for path in (data_dir(volume) / name).iterdir()))
        for name, slots in (("0", 21846), ("1", 21845), ("2", 21845))
    ]
