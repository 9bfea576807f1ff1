"""The KiwiStore resource: its spec, its status, and the schema made from them. No I/O."""
