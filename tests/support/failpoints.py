"""Stops the product at its named failpoints."""

import re
from pathlib import Path

import kiwi_sidecar
from kiwi_sidecar.failpoints import ENVIRONMENT_VARIABLE
from tests.support.serving import wait_until


class Failpoints:
    def __init__(self, directory):
        self.directory = Path(directory)
        self.directory.mkdir()
        self.environment = {ENVIRONMENT_VARIABLE: str(directory)}

    def arm(self, name):
        (self.directory / name).touch()

    def is_reached(self, name):
        return (self.directory / f"{name}.reached").exists()

    def wait(self, name):
        """Returns the id of the process that stands at it."""
        wait_until(lambda: self.is_reached(name), lambda: f"{name}, after {self.passed[-5:]}")
        return int((self.directory / f"{name}.reached").read_text())

    def release(self, name):
        (self.directory / name).unlink(missing_ok=True)
        (self.directory / f"{name}.reached").unlink(missing_ok=True)

    def release_all(self):
        for path in self.directory.iterdir():
            if path.name != "passed":
                path.unlink(missing_ok=True)

    def forget(self):
        (self.directory / "passed").unlink(missing_ok=True)

    @property
    def passed(self):
        path = self.directory / "passed"
        return path.read_text().split() if path.exists() else []


def named_in_source():
    sources = Path(kiwi_sidecar.__file__).parent.rglob("*.py")
    pattern = r'(?:failpoint\(|moment=)"([\w-]+)"'
    return {name for source in sources for name in re.findall(pattern, source.read_text())}
