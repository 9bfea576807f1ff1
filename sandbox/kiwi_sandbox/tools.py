"""The programs that the sandbox, the tests and the benchmarks run.

Those from conda-forge are installed once into the user's cache directory. The engine is real Kiwi
if that is on PATH, and otherwise the stand-in.
"""

import asyncio
import fcntl
import hashlib
import shutil
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import platformdirs

from kiwi_model.refusal import Refusal
from kiwi_sandbox.reasons import Reason

KUBERNETES = ("etcd 3.*", "kubernetes-server 1.34.*", "kubernetes-client 1.34.*")


def install(*specs: str) -> Path:
    """Returns the `bin` directory of an environment with these conda match specs.

    Concurrent callers wait for one download, and later calls use no network.
    """
    prefix = _prefix(specs)
    if not is_installed(*specs):
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with prefix.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not is_installed(*specs):
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_download(specs, prefix))
                _stamp(specs).write_text("\n".join(specs) + "\n")
    return prefix / "bin"


def is_installed(*specs: str) -> bool:
    return _stamp(specs).exists()


def _prefix(specs: tuple[str, ...]) -> Path:
    digest = hashlib.sha256("\n".join(sorted(specs)).encode()).hexdigest()
    return platformdirs.user_cache_path("kiwi-sandbox") / digest[:16]


def _stamp(specs: tuple[str, ...]) -> Path:
    """Written last, so that an interrupted installation is done again."""
    return _prefix(specs) / "INSTALLED"


async def _download(specs: tuple[str, ...], prefix: Path) -> None:
    import rattler  # large, and needed only on the first run

    try:
        records = await rattler.solve(
            ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:  # rattler's errors share no base class
        raise Refusal(
            Reason.DOWNLOAD_FAILED,
            expected=f"{', '.join(specs)} from conda-forge",
            found=str(error).strip().rstrip("."),
            next_step=f"Check the network and the free space in {prefix.parent}, then try again.",
        ) from error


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
