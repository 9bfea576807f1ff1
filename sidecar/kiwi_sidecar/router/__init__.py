"""The one endpoint of a store, as a process of its own. Other packages use `control`.

A reply is the one that Redis would give, an error that changed nothing, or an error that says the
outcome is unknown. Each command appears to take effect at one moment, and those of one connection
in the order sent.

`clients` reads a request, and `execution` runs its function from `commands` under locks. That
function sends Kiwi's own commands through `engines`.
"""
