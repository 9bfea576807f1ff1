"""The one endpoint of a store, as a process of its own. Other packages use `control`.

A reply is the one that Redis would give, an error that changed nothing, or an error that says the
outcome is unknown. Each command appears to take effect at one moment, and those of one connection
in the order sent.

A request goes from `client` through `admission` to `execution`, which runs its function from
`commands` as part of a `job`. That function sees only a `database`. The job takes `locks`, and
sends Kiwi's own commands to a `backend` of a `pool`, which `engines` chooses.
"""
