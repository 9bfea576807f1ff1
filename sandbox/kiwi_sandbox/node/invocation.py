"""Runs a container's command as a local process. When that ends, so does all that it started.

Only the pod spec's own text is rewritten. A value from a Secret or a ConfigMap is left as it is.
"""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from kiwi_sandbox.kubectl import Object
from kiwi_sandbox.node.sources import NotStartable, Sources
from kiwi_sandbox.processes import WARDEN


@dataclass(frozen=True)
class Invocation:
    replacements: Mapping[str, str]  # mount paths, the wildcard address and moved ports
    environment: dict[str, str]
    home: Path

    def translate(self, text: str) -> str:
        """Expands `$(NAME)` and `$$` by Kubernetes' rules, and replaces whole words."""
        pattern = rf"\$\$|\$\((?P<name>[^)]*)\)|{_any_word(self.replacements)}"

        def replace(match: re.Match[str]) -> str:
            if match["word"]:
                return self.replacements[match["word"]]
            return "$" if match[0] == "$$" else self.environment.get(match["name"], match[0])

        return re.sub(pattern, replace, text)

    def locate(self, word: str) -> str:
        """For `kubectl exec`, where nothing is expanded and a number need not be a port."""
        mounts = {path: real for path, real in self.replacements.items() if path.startswith("/")}
        if not mounts:
            return word
        return re.sub(_any_word(mounts), lambda match: mounts[match[0]], word)

    def command(self, words: Iterable[str]) -> list[str]:
        return [self.translate(word) for word in words]

    def define_variables(self, container: Object, sources: Sources) -> None:
        for bundle in container.get("envFrom", []):
            resource = "secrets" if "secretRef" in bundle else "configmaps"
            reference = bundle.get("secretRef") or bundle["configMapRef"]
            for key, content in sources.data(resource, reference).items():
                self.environment[bundle.get("prefix", "") + key] = os.fsdecode(content)
        for variable in container.get("env", []):
            if (value := self._value_of(variable, sources)) is not None:
                self.environment[variable["name"]] = value

    def _value_of(self, variable: Object, sources: Sources) -> str | None:
        match variable.get("valueFrom"):
            case None:
                return self.translate(variable.get("value", ""))
            case {"fieldRef": {"fieldPath": path}}:
                return sources.field(path)
            case {"secretKeyRef": reference}:
                content = sources.value("secrets", reference, reference["key"])
            case {"configMapKeyRef": reference}:
                content = sources.value("configmaps", reference, reference["key"])
            case _:
                raise NotStartable(f"the sandbox does not support the source of {variable['name']}")
        return None if content is None else os.fsdecode(content)


@contextlib.asynccontextmanager
async def running(
    command: Sequence[str], invocation: Invocation, log: Path
) -> AsyncIterator[asyncio.subprocess.Process]:
    """For a command in a pod's spec."""
    with log.open("ab") as output:
        process = await start(invocation.command(command), invocation, output=output)
    try:
        yield process
    finally:
        await kill(process)


async def start(
    command: Sequence[str],
    invocation: Invocation,
    *,
    output: IO[bytes] | int,
    stdin: int | None = None,
) -> asyncio.subprocess.Process:
    inherited = [] if stdin is None else [stdin]
    return await asyncio.create_subprocess_exec(
        *WARDEN,
        *(f"--stdin={descriptor}" for descriptor in inherited),
        *command,
        stdin=asyncio.subprocess.PIPE,
        stdout=output,
        stderr=output,
        pass_fds=inherited,
        cwd=invocation.home,
        env=invocation.environment,
    )


async def kill(process: asyncio.subprocess.Process) -> None:
    assert process.stdin is not None
    process.stdin.close()
    await process.wait()


def _any_word(words: Iterable[str]) -> str:
    choices = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return rf"(?<![\w./])(?P<word>{choices})(?![\w.-])"
