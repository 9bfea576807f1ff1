"""Puts conda-forge's RocksDB into the wheel, so that installing needs no compiler.

Elsewhere than on x86-64 Linux, or with KIWI_PURE_WHEEL=1, the wheel has none and suits any system.
"""

import asyncio
import json
import os
import platform
import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Kiwi's tables need 10.4 or later, and 11.1.0 to 11.5 can delete a live writer's tables on close.
ROCKSDB = "rocksdb ==11.8.1 *_default"
SONAMES = (
    "librocksdb.so.11",
    "libgcc_s.so.1",
    "libgflags.so.2.3",
    "liblz4.so.1",
    "libsnappy.so.1",
    "libstdc++.so.6",
    "libz.so.1",
    "libzstd.so.1",
)
OLDEST_GLIBC = "2.28"
LIBRARIES = "sidecar/kiwi_sidecar/native/lib/"


async def install_rocksdb(prefix: Path) -> None:
    import rattler  # installed only where RocksDB is bundled

    glibc = rattler.GenericVirtualPackage(
        rattler.PackageName("__glibc"), rattler.Version(OLDEST_GLIBC), rattler.BuildString("0")
    )
    records = await rattler.solve(
        ["conda-forge"], [ROCKSDB], platforms=["linux-64", "noarch"], virtual_packages=[glibc]
    )
    await rattler.install(records, prefix, show_progress=False)


def copy_libraries(prefix: Path, destination: Path) -> None:
    destination.mkdir(parents=True)
    for soname in SONAMES:
        shutil.copy(prefix / "lib" / soname, destination)
    for record_file in (prefix / "conda-meta").glob("*.json"):
        record = json.loads(record_file.read_text())
        licences = Path(record["extracted_package_dir"], "info", "licenses")
        if licences.is_dir():
            shutil.copytree(licences, destination / "licenses" / record["name"])


def bundle_rocksdb(project: Path) -> None:
    destination = project / LIBRARIES
    stamp = destination / "SOURCE"  # written last, so a broken build is done again
    if stamp.exists() and stamp.read_text() == ROCKSDB:
        return
    shutil.rmtree(destination, ignore_errors=True)
    with tempfile.TemporaryDirectory() as prefix:
        asyncio.run(install_rocksdb(Path(prefix)))
        copy_libraries(Path(prefix), destination)
    stamp.write_text(ROCKSDB)


class BundleRocksDB(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        is_supported = (platform.system(), platform.machine()) == ("Linux", "x86_64")
        if not is_supported or os.environ.get("KIWI_PURE_WHEEL") == "1":
            return
        build_data["artifacts"].append(LIBRARIES)
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-manylinux_{OLDEST_GLIBC.replace('.', '_')}_x86_64"
        bundle_rocksdb(Path(self.root))


if __name__ == "__main__":  # the image fetches it in a layer of its own, before it has the source
    bundle_rocksdb(Path(__file__).parent)
