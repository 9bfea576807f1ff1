"""`kubectl kiwi`. It reaches the cluster only through kubectl, and a volume through its sidecar.

`--help` and `status` must be quick, so only `planning` may import pydantic, and it is
imported where it is used. The rest reads plain JSON, of sidecars of any release.
"""

from typing import Any

Json = dict[str, Any]
