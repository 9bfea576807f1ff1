"""Which instance owns a key. No I/O.

`hashing` gives a key's slot, and a `placement` the slot's owner. `plans` computes the next
placement, which takes effect only when `kiwi_model.reshard` commits it.
"""
