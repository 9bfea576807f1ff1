"""What a run found, as JSON and as Markdown."""

import operator
from enum import StrEnum
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, computed_field

from benchmarks.timing import Timing

JUDGED_FROM_BYTES = 2_500_000_000
_ROUNDING = 0.999  # a store is a whole number of keys
_COMPARISONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}


class Section(StrEnum):
    RESHARD = "A whole `kiwi-store reshard` from 3 instances to 4, against the faster peer"
    COPY = "The copy alone, against the faster peer"
    COMPACTION = "The copy on one CPU, against RocksDB's compaction"
    COUNTS = "Other instance counts, against the faster peer's rate from 3 to 4"
    SPEC = "`spec.reshard`, against the command line"
    THREADS = "Two CPUs against one"
    CATCH_UP = "WAL catch-up, against Kiwi's fastest writes (MB of WAL)"
    REDIS = "Redis routing, from 3 instances to 4"
    GROWTH = "Ten times the keys"
    PROMPTNESS = "Small jobs"
    READING = "Audit, adoption and dump"
    ONLINE = "A reshard under writes"
    ROUTER = "Clients' loads (cores used), and the default store against Kiwi itself"


class Target(BaseModel):
    comparison: Literal[">=", "<=", "<"]
    bound: float
    unit: str = "x"

    def is_met_by(self, value: float) -> bool:
        return _COMPARISONS[self.comparison](value, self.bound)


class Line(BaseModel):
    case: str
    figures: dict[str, Timing | str]
    value: float | None  # None if the figures have no ratio
    target: Target | None = None
    store_bytes: int | None = None  # for a target that holds only for large stores

    @computed_field
    def verdict(self) -> str:
        if self.target is None or self.value is None:
            return ""
        is_met = self.target.is_met_by(self.value)
        if self.store_bytes is not None and self.store_bytes < JUDGED_FROM_BYTES * _ROUNDING:
            return f"too small to judge ({'met' if is_met else 'missed'})"
        return "met" if is_met else "missed"

    def cells(self) -> list[str]:
        figures = "<br>".join(f"{name}: {figure}" for name, figure in self.figures.items())
        unit = self.target.unit if self.target else "x"
        target = f"{self.target.comparison} {self.target.bound:g}{unit}" if self.target else ""
        value = "" if self.value is None else f"{self.value:.2f}{unit}"
        return [self.case, figures, value, target, self.verdict]


class RowResult(BaseModel):
    section: str  # the name of a Section
    lines: list[Line] = []
    error: str | None = None
    seconds: float  # that the row took, with its preparation


class Results(BaseModel):
    seed: int
    scale: float
    setting: dict[str, str]  # the hardware and the versions
    rows: dict[str, RowResult] = {}

    @classmethod
    def load(cls, directory: Path) -> "Results | None":
        path = directory / "results.json"
        return cls.model_validate_json(path.read_text()) if path.exists() else None

    def save(self, directory: Path) -> None:
        draft = directory / "results.json.tmp"
        draft.write_text(self.model_dump_json(indent=1))
        draft.replace(directory / "results.json")
        (directory / "results.md").write_text(self.markdown())

    def markdown(self) -> str:
        facts = self.setting | {"Seed": self.seed, "Scale": f"{self.scale:g}"}
        text = ["# Benchmark results", "", *(f"- {name}: {fact}" for name, fact in facts.items())]
        for section in Section:
            table = [
                cells
                for name, row in self.rows.items()
                if row.section == section.name
                for cells in _cells(name, row)
            ]
            if table:
                head = [["Case", "Figures", "Result", "Target", "Verdict"], ["---"] * 5]
                text += ["", f"## {section}", ""]
                text += [f"| {' | '.join(cells)} |" for cells in head + table]
        return "\n".join(text) + "\n"


def _cells(name: str, row: RowResult) -> list[list[str]]:
    if row.error is None:
        return [line.cells() for line in row.lines]
    return [[name, " ".join(row.error.replace("|", "/").split())[:300], "", "", "failed"]]
