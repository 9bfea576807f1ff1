"""A reshard as pure functions from one state to the next. `kiwi_sidecar.reshard` does the work.

A `request` enters the state through `intents`, and `transitions` takes it from phase to phase.
The caller stores each new state before it acts on it.
"""
