"""Kiwi's rows: their layout, their order and their values, for Python and for compiled loops.

`instance` opens a database as Kiwi would. `maintenance` and `reshard.mover` build on this.
"""
