"""Each command that a store accepts, made from Kiwi's own. `table` lists them all.

A function checks its arguments as Redis does, and finds every reason to refuse before its first
write. Where it writes several times, the order is one in which a kill loses nothing. Each
correction also gives the right reply on a Kiwi that has no need of it.
"""
