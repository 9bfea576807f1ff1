"""Starts, watches and stops the processes that serve a store, as `control` tells it to.

`plan` says what should run, and `serving` has what does: the `router`, and an `engine` for each
data root. An engine is started by an order to the `launcher`, and only with the gate's permit. The
router hears of it once a `probe` has read from it and its recovery is known to be complete. The
router holds an engine's requests before that engine is stopped.
"""
