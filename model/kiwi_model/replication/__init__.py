"""The rules by which the members of a shard agree on a primary. No process follows them yet.

It is primary-backup replication with one `record` that changes only by compare-and-swap. A
`member` is one start of one pod. It reads no clock and does no I/O: its caller gives it events and
carries out the effects that it returns, in order. While it is the `primary`, it also says when a
reply may leave. `history` tells what two copies of the data have in common.

A reply leaves only when every standby that the record may name has what the engine had by then.
So an acknowledged write is lost only if every member of the in-sync set loses it.
"""
