"""Chooses the engine for the sandbox, the tests and the benchmarks."""

import shutil
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path


@dataclass(frozen=True)
class Engine:
    path: Path
    is_real: bool
    description: str


def stand_in_engine() -> Engine:
    """This installation's own, wherever its installer put scripts and whatever is on PATH."""
    files = metadata.files("kiwi-operator") or []
    (script,) = (file for file in files if file.name == "kiwi-stand-in")
    return Engine(Path(script.locate()).resolve(), False, "the stand-in engine, not real Kiwi")


def find_engine() -> Engine:
    if found := shutil.which("kiwi"):
        path = Path(found).absolute()
        return Engine(path, True, f"real Kiwi ({path})")
    return stand_in_engine()
