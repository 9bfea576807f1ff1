"""Backups and restores. `docs/backups.md` has the stored format.

1. A backup exists once its entry is stored, which is after every piece that it names.
2. A piece is named by its content, so it never changes and is never taken for another.
3. Pruning removes entries before pieces, and only while nobody else has a lock on the archive.
4. A backup only reads the volume. A restore shows nothing until the whole store is there.

`backing_up` goes through `snapshot`, `sending` and `pruning`; `restoring` through `fetching` to
`maintenance.create`. The control process imports only `download`, which loads no boto3 or RocksDB.
"""
