"""Named moments at which a test can stop a process.

With `KIWI_FAILPOINTS=DIR`, a process that reaches NAME while `DIR/NAME` exists renames that file
to `NAME.reached`, writes its process id into it, and waits until the test removes it or kills the
process. Every name that is passed is appended to `DIR/passed`.
"""

import os
import time
from pathlib import Path

ENVIRONMENT_VARIABLE = "KIWI_FAILPOINTS"


def failpoint(name: str) -> None:
    directory = os.environ.get(ENVIRONMENT_VARIABLE)
    if not directory:
        return
    with Path(directory, "passed").open("a") as passed:
        passed.write(f"{name}\n")
    armed = Path(directory, name)
    try:
        with armed.open("r+") as file:
            file.write(str(os.getpid()))
        reached = armed.rename(f"{armed}.reached")
    except FileNotFoundError:
        return
    while reached.exists():
        time.sleep(0.005)
