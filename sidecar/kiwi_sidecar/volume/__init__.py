"""A store's volume: where things are on it, its stored state, and the check before a start.

1. `store` has the one writer of the state. A change is durable before anybody can see it.
2. No engine starts until `gate` has passed the files and `epoch_floor` rules out older layouts.
3. `records` counts a write as durable only after its WAL has been synced.

Nothing here opens a database. `files` follows those that serve, and `maintenance` opens them.
"""
