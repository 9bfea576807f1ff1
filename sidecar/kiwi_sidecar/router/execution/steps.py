"""Sorts requests into steps, so that those of one step can run at once with the same outcome as
in their order. It is for requests whose keys are all locked, so that nobody sees the difference."""

from collections.abc import Iterable

from kiwi_sidecar.router.execution.request import Request


class Steps:
    def __init__(self, requests: Iterable[Request] = ()) -> None:
        self.indexes: list[list[int]] = []  # of each step's requests
        self._count = 0
        self._earliest = 0
        self._after_write: dict[bytes, int] = {}  # the first step that may use the key
        self._after_any: dict[bytes, int] = {}  # and the first that may write it
        for request in requests:
            self.add(request, self.first_for(request))

    def first_for(self, request: Request) -> int:
        if not request.keys:  # it may see or change anything
            return len(self.indexes)
        limits = self._after_any if request.command.is_write else self._after_write
        return max(self._earliest, *(limits.get(key, 0) for key in request.keys))

    def add(self, request: Request, step: int) -> None:
        if step == len(self.indexes):
            self.indexes.append([])
        self.indexes[step].append(self._count)
        self._count += 1
        if not request.keys:
            self._earliest = step + 1
        for key in request.keys:
            self._after_any[key] = max(self._after_any.get(key, 0), step + 1)
            if request.command.is_write:
                self._after_write[key] = step + 1
