"""`kubectl kiwi`. It reaches the cluster only through `kubectl`, and a volume through its sidecar.

`cli` parses the command line and runs one of `commands`. A command takes a `snapshot` of a `store`,
decides from it, and changes the spec through `editing`, which fails if the spec has changed since.
It then gives up its `ownership` of the fields. The operator does the rest. For a quick `--help`,
`cli`, `options` and `output` load no models.
"""

from typing import Any

Json = dict[str, Any]
