"""Starts the commands that only a full installation can run, or says why this is not one.

Elsewhere than on x86-64 Linux, pip installs only what the plugin needs. So the check has to come
before a command's own module is imported.
"""

import importlib
import importlib.util
import platform
import sys
from pathlib import Path
from typing import NoReturn

_EXIT_REFUSED = 3


def operator() -> None:
    _run("kiwi_operator.cli", needs_rocksdb=False)


def sandbox() -> None:
    _run("kiwi_sandbox.cli", needs_rocksdb=True)


def stand_in() -> None:
    _run("kiwi_sandbox.stand_in.cli", needs_rocksdb=True)


def store() -> None:
    _run("kiwi_sidecar.cli", needs_rocksdb=True)


def _run(module: str, *, needs_rocksdb: bool) -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        _refuse(
            expected="Linux on x86-64",
            found=f"{platform.system()} on {platform.machine()}",
            next_step="Run this command on such a machine. `kubectl kiwi` works on this one.",
        )
    if needs_rocksdb and not _has_rocksdb():
        _refuse(
            expected="an installation that has RocksDB",
            found="one without it",
            next_step="Install the manylinux wheel, or from source. Both need glibc 2.28 or later.",
        )
    importlib.import_module(module).main()


def _has_rocksdb() -> bool:
    sidecar = importlib.util.find_spec("kiwi_sidecar")
    assert sidecar and sidecar.origin
    return (Path(sidecar.origin).parent / "native" / "lib").is_dir()


def _refuse(**parts: str) -> NoReturn:
    # These load pydantic, which is slow, and which `--help` does without.
    from kiwi_model.reasons import ServiceReason
    from kiwi_model.refusal import Finding
    from kiwi_model.terminal import describe_finding

    finding = Finding(reason=ServiceReason.PLATFORM_UNSUPPORTED, **parts)
    if "--json" in sys.argv:
        print(finding.model_dump_json())
    else:
        print(describe_finding("Refused", dict(finding)), file=sys.stderr)
    sys.exit(_EXIT_REFUSED)
