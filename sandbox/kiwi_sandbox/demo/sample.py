"""A data directory that real Kiwi wrote with three instances, and the keys that it holds."""

import tarfile
from pathlib import Path

from kiwi_sandbox.readback import Entry, parse_lines

ARCHIVE = Path(__file__).with_name("kiwi-3.tar.xz")
INSTANCES = 3
DATA_PATH = "kiwi-3/data"


def unpack_sample(claim: Path) -> list[Entry]:
    """Puts the directory at `DATA_PATH` in the claim."""
    # Not `extractall`: later Pythons want a filter that Debian 12's 3.11.2 does not take.
    with tarfile.open(ARCHIVE) as archive:
        for member in archive:
            if content := archive.extractfile(member):
                (claim / member.name).parent.mkdir(parents=True, exist_ok=True)
                (claim / member.name).write_bytes(content.read())
    listing = claim / "kiwi-3" / "expected.jsonl"
    expected = parse_lines(listing.read_text())
    listing.unlink()
    return expected
