"""What other releases say: the recorded messages of 0.2.0, and the same with more in them."""

import json
from pathlib import Path

RECORDED = json.loads((Path(__file__).parents[1] / "fixtures/messages-0.2.0.json").read_text())
_MAPS = {"config"}  # whose keys are not fields


def of_a_later_release(message, **values):
    """Adds a field to every object, and gives the fields that are named other values."""
    if isinstance(message, list):
        return [of_a_later_release(item, **values) for item in message]
    if not isinstance(message, dict):
        return message
    return {"added_later": {"by": ["somebody"]}} | {
        name: value if name in _MAPS else values.get(name, of_a_later_release(value, **values))
        for name, value in message.items()
    }
