"""kubectl, tied to one kubeconfig and blind to the user's own."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kiwi_model.refusal import Refusal
from kiwi_sandbox.reasons import Reason

Object = dict[str, Any]


@dataclass(frozen=True)
class Kubectl:
    program: Path
    kubeconfig: Path
    namespace: str = "default"

    def attempt(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """For a command that may be refused."""
        # With the flag, kubectl refuses objects that name another namespace.
        scope = [] if self.namespace == "default" else [f"--namespace={self.namespace}"]
        return subprocess.run(
            [self.program, *scope, *arguments],
            input=stdin,
            capture_output=True,
            text=True,
            env={"KUBECONFIG": str(self.kubeconfig), "HOME": str(self.kubeconfig.parent)},
        )

    def __call__(self, *arguments: str, stdin: str = "") -> str:
        result = self.attempt(*arguments, stdin=stdin)
        if result.returncode != 0:
            raise Refusal(
                Reason.KUBECTL_FAILED,
                expected=f"`kubectl {' '.join(arguments)}` to succeed",
                found=result.stderr.strip().rstrip("."),
                next_step="Read the files in the sandbox's logs directory.",
            )
        return result.stdout

    def apply(self, *objects: Object) -> str:
        stream = "\n".join(map(json.dumps, objects))
        return self("apply", "--server-side", "--filename=-", stdin=stream)

    def get(self, *arguments: str) -> Object:
        """An object, or a list with `items`. Empty if there is no such object."""
        return dict(json.loads(self("get", *arguments, "--ignore-not-found", "-o=json") or "{}"))
