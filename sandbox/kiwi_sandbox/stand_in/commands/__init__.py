"""The commands, by type. Importing a module adds its commands to the table."""

from kiwi_sandbox.stand_in.commands import (
    connection,
    hashes,
    keys,
    lists,
    sets,
    strings,
    vectors,
    zsets,
)
from kiwi_sandbox.stand_in.commands.table import execute

__all__ = [
    "connection",
    "execute",
    "hashes",
    "keys",
    "lists",
    "sets",
    "strings",
    "vectors",
    "zsets",
]
