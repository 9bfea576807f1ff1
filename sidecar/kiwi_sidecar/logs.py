"""The log of a process that runs for long."""

import logging
import os

from kiwi_model.environment import LOG_LEVEL


def start(line_format: str) -> None:
    """Libraries never log below INFO, where they would show requests with their secrets."""
    name = os.environ.get(LOG_LEVEL, "").upper()
    level = logging.getLevelNamesMapping().get(name, logging.INFO)
    logging.basicConfig(level=max(level, logging.INFO), format=line_format, datefmt="%FT%T%z")
    logging.getLogger(__package__).setLevel(level)
