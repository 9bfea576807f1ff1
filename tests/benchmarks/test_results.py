"""Rows are judged, kept and shown rightly, whatever happens to one of them."""

import json
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from benchmarks import __main__ as bench
from benchmarks import targets
from benchmarks.results import Line, Section, Target
from benchmarks.timing import Timing
from tests.support.engines import real_kiwi

TWICE = Target(comparison=">=", bound=2)


@pytest.mark.parametrize(
    ("value", "store_bytes", "verdict"),
    [
        (2.0, 2_500_000_000, "met"),
        (1.99, 2_500_000_000, "missed"),
        (9.0, 2_000_000_000, "too small to judge (met)"),
        (1.0, None, "missed"),
    ],
)
def test_a_ratio_is_judged_only_on_a_large_store(value, store_bytes, verdict):
    line = Line(case="", figures={}, value=value, target=TWICE, store_bytes=store_bytes)
    assert line.verdict == verdict


def test_rows_are_chosen_by_beginning_or_pattern_and_a_wrong_name_is_refused():
    listed = CliRunner().invoke(bench.main, ["--list", "catch-up", "c*/lists/large"])
    assert listed.output.split() == ["copy/lists/large", "catch-up/mset", "catch-up/lists"]
    refused = CliRunner().invoke(bench.main, ["reshards"])
    assert refused.exit_code == 2 and "no row is named 'reshards'" in refused.output


def test_a_failed_row_ends_nothing_and_can_be_run_again(tmp_path, monkeypatch):
    def broken(lab):
        raise OSError("no | room")

    def sound(lab):
        megabytes = {"a": 600, "b": 200, "c": 100}
        figures = {name: Timing(2.0, 10, size * 10**6) for name, size in megabytes.items()}
        yield Line(case=f"seed {lab.seed}", figures=figures, value=3, target=TWICE)

    def run(first, *arguments):
        measures = {"reshard/lists/large": first, "reshard/zsets/large": sound}
        rows = [targets.Row(name, Section.RESHARD, one) for name, one in measures.items()]
        monkeypatch.setattr(targets, "rows", lambda: rows)
        result = CliRunner().invoke(bench.main, ["--into", str(tmp_path), *arguments])
        return result.exit_code, (tmp_path / "results.md").read_text()

    monkeypatch.setattr(bench, "prepare", lambda scratch: {"Hardware": "an abacus"})
    met = "| seed 5 | a: 2.00 s, 300 MB/s, 5 keys/s<br>"
    status, table = run(broken, "--seed", "5")
    assert (status, table.count(met)) == (1, 1)
    assert "| reshard/lists/large | OSError: no / room |  |  | failed |" in table
    status, table = run(sound, "reshard/lists")
    assert (status, table.count(met), table.count("| 3.00x | >= 2x | met |")) == (0, 2, 2)
    assert run(sound, "--seed", "6")[0] == 2
    assert "300  (3.0x)" in ElementTree.parse(tmp_path / "reshard.svg").getroot().itertext()


@real_kiwi
@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_row_of_every_kind_runs(tmp_path):
    rows = ["*/mix/small", "a*/*/small", "dump/*/small", "counts/16-to-1", "redis/strings-512"]
    rows += ["threads", "growth/strings-512", "catch-up", "prompt", "spec/1000-keys", "online"]
    rows += ["router/arrivals"]
    result = CliRunner().invoke(bench.main, ["--into", str(tmp_path), "--scale", "0.004", *rows])
    assert result.exit_code == 0, result.output
    found = json.loads((tmp_path / "results.json").read_text())["rows"].values()
    assert {row["section"] for row in found if row["lines"]} == set(Section.__members__)
