"""Flux's own apply library and kstatus, through the program in driver/."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Flux:
    program: Path
    kubeconfig: Path | str = ""

    def attempt(self, verb, *objects):
        return subprocess.run(
            [self.program, self.kubeconfig, verb],
            input="\n---\n".join(map(json.dumps, objects)),
            env={},
            capture_output=True,
            text=True,
        )

    def __call__(self, verb, *objects):
        """The last word of each line: a status, a kind, or what was done to an object."""
        result = self.attempt(verb, *objects)
        assert result.returncode == 0, result.stderr
        return [line.split()[-1] for line in result.stdout.splitlines()]

    def refusal(self, verb, *objects):
        result = self.attempt(verb, *objects)
        assert result.returncode != 0, result.stdout
        return result.stderr
