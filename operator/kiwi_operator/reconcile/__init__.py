"""One pass over one store. `controller` decides when, and `store` is the entry.

A pass asks the `sidecar` for its report, reads the `inventory`, writes the `children` that differ,
sends the spec's `intent`, and last writes `status` and `events` from the `facts` that it gathered.
A pod is replaced only after a `trial` of the next one.
A store's ID is recorded before it is declared, and a reshard is requested after the declaration.
The sidecar's control process does all work on the data.
"""
