"""The table in README.md stays true as tests are renamed and moved."""

import re
from pathlib import Path

README = Path(__file__).with_name("README.md")


def test_each_known_fault_names_tests_that_exist():
    rows = [line for line in README.read_text().splitlines() if "](https://github.com/" in line]
    named = [re.findall(r"`([\w/]+\.py)::(\w+)`", row) for row in rows]
    assert len(named) >= 23
    assert all(named)
    missing = [
        (file, test)
        for tests in named
        for file, test in tests
        if f"\ndef {test}(" not in (README.parents[1] / file).read_text()
    ]
    assert missing == []
