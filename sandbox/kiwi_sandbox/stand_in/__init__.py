"""A stand-in for Kiwi: its config, its files and its core commands, quirks included."""


class StartError(Exception):
    """Kiwi would not start either, or needs something that the stand-in lacks."""
