"""The commands of the types that have members. `paging` reads and writes the large ones."""
