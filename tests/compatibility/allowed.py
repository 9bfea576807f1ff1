"""The only differences from Valkey that pass. docs/compatibility.md tells users of each."""

import re
from typing import NamedTuple


class Allowed(NamedTuple):
    """The patterns match the start of the request and of our reply, as a report shows them."""

    request: str
    reply: str
    reason: str


# None may change any data: that is checked each time.
ALLOWED = [
    Allowed(r"CLUSTER KEYSLOT ", r":\d+$", "It tells a key's slot, which standalone Valkey lacks"),
]


def reason_for(request, reply):
    for one in ALLOWED:
        if re.match(one.request, request, re.IGNORECASE) and re.match(one.reply, reply):
            return one.reason
    return None
