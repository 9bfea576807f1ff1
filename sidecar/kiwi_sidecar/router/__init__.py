"""One Redis endpoint in front of single-instance engines, as a process of its own.

Other packages use `control`. A request goes from `client` through `commands` and `dispatch` to a
`backend` of a `pool`.
"""
