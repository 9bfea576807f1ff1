"""Plays one episode on our server and on the judge, up to the first difference."""

import asyncio
import time
from contextlib import ExitStack
from dataclasses import dataclass, field

from tests.compatibility.agreement import RANDOM, SCANS, agree, members, scanned
from tests.compatibility.allowed import ALLOWED
from tests.compatibility.wire import Connection, Reply, abridge

_SMALL_PAGES = 30
_MOST_PAGES = 500
_READS = {
    b"none": [],
    b"string": [(b"GET",)],
    b"hash": [(b"HGETALL",), (b"HLEN",)],
    b"list": [(b"LRANGE", b"0", b"-1"), (b"LLEN",)],
    b"set": [(b"SMEMBERS",), (b"SCARD",)],
    b"zset": [(b"ZRANGE", b"0", b"-1", b"WITHSCORES"), (b"ZCARD",)],
    b"vectorset": [(b"VSIM", b"VALUES", b"2", b"1", b"1", b"WITHSCORES"), (b"VCARD",)],
}


@dataclass
class Difference(Exception):
    """`probe` is the read that showed it, if the replies to `words` agreed and the data did not."""

    words: tuple
    ours: Reply
    theirs: Reply
    probe: tuple = ()
    story: list = field(default_factory=list)
    is_watched_key_written: bool = False

    @property
    def name(self):
        return self.words[0].upper()

    @property
    def allowance(self):
        return next((one for one in ALLOWED if not self.probe and one.covers(self)), None)


class Play:
    """With `is_careful`, the data is compared after every step, and not only after the last."""

    def __init__(self, episode, ours, theirs, protocol, *, is_careful=False):
        self.episode, self.addresses, self.protocol = episode, (ours, theirs), protocol
        self.is_careful = is_careful
        self.compared = []  # the names of the commands whose replies were
        self._slowest_seconds = 0
        self._queued = []
        self._watched, self._near_watched = set(), set()  # keys, and commands that then named one
        self._before = []

    async def run(self):
        """Returns the first difference, or None. It leaves none of its keys behind."""
        with ExitStack() as stack:
            self._pairs = [[await Connection.open(one) for one in self.addresses] for _ in (0, 1)]
            for connection in (*self._pairs[0], *self._pairs[1]):
                stack.callback(connection.close)
            try:
                if self.protocol == 3:
                    await self._ask(0, [(b"HELLO", b"3")])
                if self.episode.has_the_store:
                    await self._ask(1, [(b"FLUSHALL",)])
                await self._steps()
            except Difference as difference:
                return difference
            finally:
                await self._ask(1, [(b"DEL", *self.episode.keys)])
        return None

    async def _steps(self):
        for number, step in enumerate(self.episode.steps, 1):
            try:
                await self._step(step)
                if self.is_careful or number == len(self.episode.steps):
                    self._before = await self._compare_data(step.commands[-1])
            except Difference as difference:
                await self._examine(difference, is_alone=step.commands == [difference.words])
                difference.story = self._story(number, difference)
                raise

    async def _ask(self, connection, commands):
        started = time.monotonic()
        ours, theirs = (one.ask(commands) for one in self._pairs[connection])
        replies = await ours, await theirs
        self._slowest_seconds = max(self._slowest_seconds, time.monotonic() - started)
        return replies

    async def _ask_judge(self, *commands):
        return await self._pairs[1][1].ask(commands)

    async def _step(self, step):
        first = step.commands[0]
        name = first[0].upper() if len(step.commands) == 1 else None
        if name in RANDOM:
            read = (b"KEYS", b"*") if name == b"RANDOMKEY" else (b"SMEMBERS", *first[1:2])
            (pool,) = await self._ask_judge(read)
        all_ours, all_theirs = await self._ask(step.connection, step.commands)
        for words, ours, theirs in zip(step.commands, all_ours, all_theirs, strict=True):
            self.compared.append(words[0].upper())
            self._compare(words, ours, theirs)
            self._track(step.connection, words, theirs)
        if name in RANDOM:
            await self._follow_draw(first, ours, theirs, members(pool))
        elif name in SCANS and theirs.kind == "*":
            await self._finish_scans(step.connection, first, (ours, theirs))
        if step.pause_seconds:
            await asyncio.sleep(step.pause_seconds)
            if self.episode.has_the_store:  # Valkey's DBSIZE counts a key until it sees it expired
                await self._ask(1, [(b"EXISTS", *self.episode.keys)])

    def _track(self, connection, words, theirs):
        name, is_done = words[0].upper(), theirs.kind != "-" or b"EXECABORT" in theirs.value
        if theirs == ("+", b"QUEUED"):
            self._queued.append(words)
        elif name in (b"EXEC", b"DISCARD", b"RESET", b"UNWATCH") and is_done and not connection:
            self._queued, self._watched, self._near_watched = [], set(), set()
        elif name == b"WATCH" and is_done:
            self._watched.update(words[1:])
        elif self._watched and (name.startswith(b"FLUSH") or self._watched.intersection(words)):
            self._near_watched.add(name.lower())

    def _compare(self, words, ours, theirs):
        name = words[0].upper()
        if ours == theirs:
            return
        is_run = name == b"EXEC" and ours.kind == theirs.kind == "*" and ours.value and theirs.value
        if is_run and len(ours.value) == len(theirs.value):
            for each in zip(self._queued, ours.value, theirs.value, strict=True):
                self._compare(*each)
        elif not agree(words, ours, theirs, self._slack_millis):
            raise Difference(words, ours, theirs)

    @property
    def _slack_millis(self):
        """The servers can be a step apart when an expiry is set, and again when it is read."""
        return 2000 * self._slowest_seconds + 5

    async def _follow_draw(self, words, ours, theirs, pool):
        """Any members will do. The judge then gives up the ones that ours did."""
        drawn, judged = members(ours), members(theirs)
        may_repeat = words[2:] and words[2].startswith(b"-")
        if not set(drawn) <= set(pool) or (len(set(drawn)) < len(drawn) and not may_repeat):
            raise Difference(words, ours, theirs)
        if words[0].upper() == b"SPOP" and set(drawn) != set(judged):
            await self._ask_judge((b"SADD", words[1], *judged), (b"SREM", words[1], *drawn))

    async def _finish_scans(self, connection, words, firsts):
        place, wholes = 1 if words[0].upper() == b"SCAN" else 2, []
        for server, page in zip(self._pairs[connection], firsts, strict=True):
            pages = [page]
            while (cursor := page.value[0].value) != b"0":
                haste = (b"COUNT", b"1000") if len(pages) > _SMALL_PAGES else ()
                (page,) = await server.ask([(*words[:place], cursor, *words[place + 1 :], *haste)])
                pages.append(page)
                if len(pages) > _MOST_PAGES or not agree(words, page, firsts[1], 0):
                    raise Difference(words, page, firsts[1])
            try:
                wholes.append(Reply("*", tuple(scanned(words, pages))))
            except ValueError:  # half a pair, or a score that is no number
                raise Difference(words, page, firsts[1]) from None
        if wholes[0] != wholes[1]:
            raise Difference(words, *wholes)

    async def _compare_data(self, blamed):
        """Returns each read with the judge's reply."""
        keys = self.episode.keys
        types = await self._ask_judge(*((b"TYPE", key) for key in keys))
        probes = [
            (name, key, *rest)
            for key, kind in zip(keys, types, strict=True)
            for name, *rest in [(b"TYPE",), *_READS[kind.value], (b"PTTL",)]
        ]
        all_ours, all_theirs = await self._ask(1, probes)
        for probe, ours, theirs in zip(probes, all_ours, all_theirs, strict=True):
            if not agree(probe, ours, theirs, self._slack_millis):
                raise Difference(blamed, ours, theirs, probe)
        self._read_at = time.monotonic()
        return list(zip(probes, all_theirs, strict=True))

    async def _examine(self, difference, is_alone):
        """An allowed difference becomes one that is not, if it changed the data."""
        (writes,) = await self._ask_judge((b"ACL", b"CAT", b"write"))
        difference.is_watched_key_written = not self._near_watched.isdisjoint(members(writes))
        if self.is_careful and is_alone and difference.allowance:
            await self._check_unchanged(difference.words)

    async def _check_unchanged(self, words):
        probes = [probe for probe, _ in self._before]
        replies = await self._pairs[1][0].ask(probes)
        for (probe, before), ours in zip(self._before, replies, strict=True):
            slack = self._slack_millis + 1000 * (time.monotonic() - self._read_at)
            if not agree(probe, ours, before, slack):
                raise Difference(words, ours, before, probe, ["it was refused, yet changed data"])

    def _story(self, count, difference):
        """What a reader needs to do it again."""
        steps = self.episode.steps[:count]
        if self.is_careful:
            names = [{words[0].upper() for words in step.commands} for step in steps]
            opened = [n for n, some in enumerate(names) if some & {b"WATCH", b"MULTI"}]
            steps = steps[max(opened[-2:][0], count - 12) :] if opened else steps[-1:]
        named = {word for step in steps for words in step.commands for word in words}
        given = [
            f"given {abridge(probe)} -> {reply}"
            for probe, reply in self._before
            if (self.episode.has_the_store or probe[1] in named or probe[1] in difference.probe)
            and (reply.kind != ":" or (probe[0] == b"PTTL" and int(reply.value) >= 0))
            and (probe[0] != b"TYPE" or reply.value == b"none")
        ]
        return given + [
            ("other " if step.connection else "send  ")
            + " ; ".join(map(abridge, step.commands))
            + (" (and wait)" if step.pause_seconds else "")
            for step in steps
        ]
