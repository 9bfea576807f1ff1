"""Follows the files of an instance while an engine may be writing and deleting them.

`snapshot` takes a consistent set of files, `pins` keeps them and guards the disk meanwhile, and
`wal_follower` syncs the WALs and gives their new bytes. None of them changes an engine's file.

1. A snapshot has every table that its MANIFEST names, and any WALs in it fit that MANIFEST.
2. Whoever follows WALs pins them before taking the snapshot, so no write falls between the two.
3. Only synced bytes are given out, and a failed sync stands until that WAL is gone.

The files go on to `backup`, to `reshard`, and to the readers in `maintenance`.
"""


class StartOver(Exception):
    """The work so far cannot be trusted or continued, but a fresh copy may succeed."""
