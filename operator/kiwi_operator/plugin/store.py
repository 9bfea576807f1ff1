"""One store: its resource, and `kiwi-store` in its pod."""

import json
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

from pydantic import ValidationError

from kiwi_model.protocol import CONNECTED, STORE_DIRECTORY
from kiwi_model.reasons import RouterReason, VolumeReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_operator.children.names import MOUNTS, SIDECAR_CONTAINER, Names
from kiwi_operator.plugin import Json
from kiwi_operator.plugin.kubectl import Kubectl, Pipes, Result, complaint, is_forbidden
from kiwi_operator.plugin.output import Exit
from kiwi_operator.plugin.reasons import Reason
from kiwi_operator.plugin.snapshot import LiveStatus, Snapshot
from kiwi_operator.resource.base import GROUP, PLURAL

RESOURCE = f"{PLURAL}.{GROUP}"
_VOLUME = f"{MOUNTS['claim']}/{STORE_DIRECTORY}"
_EXIT_USAGE = 2
_COMMAND_ENDED = re.compile(r"command terminated with exit code \d+\n?")
_POD_IS_AWAY = re.compile(
    r"\(NotFound\)|container not found|does not have a host|completed pod|not on the node"
    r"|unable to upgrade connection|error dialing backend|is not valid for pod"
)


@dataclass(frozen=True)
class Store:
    kubectl: Kubectl
    name: str

    @classmethod
    def of(cls, kubectl: Kubectl, resource: Json) -> Self:
        metadata = resource["metadata"]
        return cls(replace(kubectl, namespace=metadata["namespace"]), metadata["name"])

    @property
    def pod(self) -> str:
        return Names(self.kubectl.namespace or "", self.name).pod

    def suggest(self, command: str, *words: str) -> str:
        return self.kubectl.suggest("kiwi", command, self.name, *words)

    def read(self) -> Json:
        result = self.kubectl.run("get", RESOURCE, self.name, "-o=json", "--show-managed-fields")
        if result.returncode == 0:
            return dict(json.loads(result.stdout))
        if f'"{self.name}" not found' in result.stderr or "namespaces " in result.stderr:
            namespace = self.kubectl.namespace
            raise Refusal(
                Reason.STORE_NOT_FOUND,
                expected=f"a KiwiStore named {self.name}",
                found=f"none in {f'namespace {namespace}' if namespace else 'this namespace'}",
                next_step=f"{self.kubectl.suggest('kiwi', 'status', '-A')} lists them all.",
            )
        raise self.kubectl.failure(result, doing=f"read KiwiStore {self.name}")

    def look(self) -> Snapshot:
        """Asks the API server and the pod at the same time."""
        with ThreadPoolExecutor(1) as pool:
            asking = pool.submit(self.ask_status)
            return Snapshot(self.read(), asking.result())

    def status(self) -> LiveStatus:
        try:
            return LiveStatus.from_document(self.ask("status"))
        except ValidationError:
            raise Refusal(
                Reason.SIDECAR_FAILED,
                expected=f"a status from pod {self.pod} that this plugin can read",
                found="another",
                next_step="Use the plugin of the sidecar's release.",
            ) from None

    def ask_status(self) -> LiveStatus | Refusal:
        try:
            return self.status()
        except Refusal as failure:
            return failure

    def ask(self, command: str, *options: str) -> Json:
        return self._answer(command, self.kubectl.run(*self._exec(command, options)))

    def work(self, command: str, *options: str, on_line: Callable[[str], None]) -> Json:
        """Like `ask`, with no limit on the time."""
        result = self.kubectl.follow(*self._exec(command, options), on_line=on_line)
        return self._answer(command, result)

    @contextmanager
    def connect(self) -> Iterator[Pipes]:
        """A client's connection to the router, made inside the pod and already logged in."""
        command = "kiwi-store", "connect", "--run-dir", MOUNTS["run"], "--json"
        with self.kubectl.pipe(*self._exec_target, "--stdin", "--", *command) as pipes:
            if (greeting := pipes.output.readline()) != CONNECTED:
                raise self._failure("connect", pipes.result(greeting))
            yield pipes

    @property
    def _exec_target(self) -> tuple[str, ...]:
        return "exec", f"pod/{self.pod}", f"--container={SIDECAR_CONTAINER}"

    @property
    def _describe(self) -> str:
        return self.kubectl.suggest("describe", "kiwistore", self.name)

    def _exec(self, command: str, options: tuple[str, ...]) -> tuple[str, ...]:
        return *self._exec_target, "--", "kiwi-store", command, _VOLUME, *options, "--json"

    def _answer(self, command: str, result: Result) -> Json:
        if result.returncode == 0 and result.stdout.endswith("}\n"):
            return dict(json.loads(result.stdout))
        raise self._failure(command, result)

    def _failure(self, command: str, result: Result) -> Refusal:
        has_run = _COMMAND_ENDED.search(result.stderr) is not None
        if result.returncode and not has_run:
            return self._unreachable(result)
        if result.returncode == Exit.REFUSED and result.stdout.endswith("}\n"):
            answer = dict(json.loads(result.stdout))
            if answer.get("reason") == VolumeReason.VOLUME_EMPTY:  # its advice assumes no pod
                answer["next_step"] = (
                    "Wait if the store is being created, adopted or restored. "
                    f"Otherwise see {self._describe}."
                )
            if answer.get("reason") == RouterReason.UNREACHABLE:
                answer["next_step"] = f"See {self.suggest('status')}."
            return Refusal.of(Finding.model_validate(answer))
        last_words = _COMMAND_ENDED.sub("", result.stderr).strip().rpartition("\n")[2].rstrip(".")
        if result.returncode == _EXIT_USAGE and re.search("No such (command|option)", last_words):
            return Refusal(
                Reason.SIDECAR_TOO_OLD,
                expected=f"a sidecar that has this release's `kiwi-store {command}`",
                found=f"an older one in pod {self.pod}",
                next_step=f"{self.suggest('restart')} moves the store to the operator's sidecar, "
                "unless spec.sidecar.image names one.",
            )
        logs = self.kubectl.suggest("logs", self.pod, "-c", SIDECAR_CONTAINER)
        return Refusal(
            Reason.SIDECAR_FAILED,
            expected=f"an answer from `kiwi-store {command}` in pod {self.pod}",
            found=f"exit status {result.returncode}" + f" ({last_words})" * bool(last_words),
            next_step=f"See {logs}. 137 means that the pod was stopped, or ran out of memory.",
        )

    def _unreachable(self, result: Result) -> Refusal:
        if is_forbidden(result) or not _POD_IS_AWAY.search(result.stderr):
            return self.kubectl.failure(result, doing=f"run commands in pod {self.pod}")
        return Refusal(
            Reason.POD_UNAVAILABLE,
            expected=f"a running container {SIDECAR_CONTAINER} in pod {self.pod}",
            found=complaint(result),
            next_step=f"Wait if the pod is starting. Otherwise see {self._describe}.",
        )


def list_stores(kubectl: Kubectl, *, everywhere: bool, selector: str | None) -> list[Json]:
    filters = ["--all-namespaces"] * everywhere + [f"--selector={selector}"] * bool(selector)
    result = kubectl.run("get", RESOURCE, "-o=json", "--show-managed-fields", *filters)
    if result.returncode:
        raise kubectl.failure(result, doing="list KiwiStores")
    return list(json.loads(result.stdout)["items"])
