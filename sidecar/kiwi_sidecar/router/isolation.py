"""Keeps other commands from seeing, or cutting into, half of a command that spans instances.

Kiwi runs MSET, MGET and DEL alone. Here a spanning request marks its keys until it is answered, and
a later request for any of them waits for it, unless both only read. Requests to one instance mark
nothing, since their engine orders them.
"""

from collections import defaultdict

from kiwi_sidecar.router.request import Request


class Isolation:
    def __init__(self) -> None:
        # Each spanning request, and those that wait for it, oldest first.
        self.spanning: dict[Request, list[Request]] = {}
        self._blocker_counts: dict[Request, int] = {}
        self._last_writer: dict[bytes, Request] = {}
        self._readers_since: dict[bytes, set[Request]] = defaultdict(set)

    def has_marked(self, key: bytes) -> bool:
        return key in self._last_writer or key in self._readers_since

    def enter(self, request: Request, *, spans: bool) -> bool:
        """Whether it may go now. If not, a later `leave` returns it."""
        keys, is_write = request.keys, request.command.is_write
        blockers = {self._last_writer[key] for key in keys if key in self._last_writer}
        if is_write:
            blockers.update(*(self._readers_since.get(key, ()) for key in keys))
        for blocker in blockers:
            self.spanning[blocker].append(request)
        if blockers:
            self._blocker_counts[request] = len(blockers)
        if spans:
            self.spanning[request] = []
            for key in keys:
                if is_write:
                    self._last_writer[key] = request
                    self._readers_since.pop(key, None)
                else:
                    self._readers_since[key].add(request)
        return not blockers

    def leave(self, request: Request) -> list[Request]:
        """Takes a spanning request that has ended, and returns those that may go now."""
        for key in request.keys:
            if self._last_writer.get(key) is request:
                del self._last_writer[key]
            elif readers := self._readers_since.get(key):
                readers.discard(request)
                if not readers:
                    del self._readers_since[key]
        freed = []
        for follower in self.spanning.pop(request):
            self._blocker_counts[follower] -= 1
            if not self._blocker_counts[follower]:
                del self._blocker_counts[follower]
                freed.append(follower)
        return freed
