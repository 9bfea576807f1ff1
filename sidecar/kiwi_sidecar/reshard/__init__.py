"""Moves a store to another topology while its engine serves.

`resharder` takes requests, and runs one `attempt` after another on a thread of its own. An attempt
has a `worker` process copy a snapshot, replay the WALs and verify the result, with the code in
`mover`. Then `switching` stops the engine, commits the new generation and starts the engine on it.

1. Until the commit, the old generation is only read. So a kill or an abort loses nothing.
2. Each phase is stored before its work begins, and a restart goes on from the stored phase.
3. The old generation is deleted only after an engine, if one serves, has answered from the new one.

Whoever runs the engine provides `engine.Engine`. `open_stopped` is for a store that has none.
"""
