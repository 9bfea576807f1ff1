import importlib
import re
from enum import StrEnum
from pathlib import Path

PROJECT = Path(__file__).parents[2]


def reasons_in_the_code():
    for path in PROJECT.glob("*/kiwi_*/**/reasons.py"):
        module = importlib.import_module(
            ".".join(path.relative_to(PROJECT).with_suffix("").parts[1:])
        )
        for value in vars(module).values():
            if isinstance(value, type) and issubclass(value, StrEnum):
                yield from map(str, value)


def reasons_in_the_table():
    page = (PROJECT / "docs/refusals.md").read_text()
    for names in re.findall(r"^\| (`[^|]+`) \| \S[^|]* \| \S[^|]* \|$", page, re.MULTILINE):
        yield from re.findall(r"`(\w+)`", names)


def test_every_reason_has_one_row_with_a_cause_and_a_next_step():
    assert sorted(reasons_in_the_table()) == sorted(set(reasons_in_the_code()))
