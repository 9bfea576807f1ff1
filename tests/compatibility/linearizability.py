"""Porcupine searches for an order of a history's operations, and Valkey says what each would do."""

import json
import subprocess
from functools import cache

import pytest

from tests.compatibility.agreement import agree
from tests.compatibility.histories import KEYS
from tests.compatibility.wire import Reply, parse

_ILLEGAL = -1
_SAVE = [(name, key) for key in KEYS for name in (b"DUMP", b"PERSIST")]


class Checker:
    """`judge` is a `Wire` to a Valkey that nothing else uses."""

    def __init__(self, program, judge):
        self._program, self._judge = program, judge

    def objection(self, history):
        """None if the history is linearizable. Otherwise the operations where the search ended."""
        model = _Model(self._judge, history)
        times = [{"Client": x.client, "Call": x.called, "Return": x.returned} for x in history]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([self._program], text=True, bufsize=1, **pipes) as porcupine:
            porcupine.stdin.write(json.dumps(times) + "\n")
            while (line := porcupine.stdout.readline())[0].isdigit():
                porcupine.stdin.write(f"{model.step(*map(int, line.split()))}\n")
        if line == "Ok\n":
            return None
        if line != "Illegal\n":
            pytest.fail(f"Porcupine reached no verdict: {line}")
        stuck = min(model.tried - model.placed or model.tried, key=lambda n: history[n].returned)
        near = sorted(history, key=lambda one: one.called)
        near = [one for one in near if one.called <= history[stuck].returned][-40:]
        return "\n".join([*map(str, near), f"no order explains {history[stuck]}"])


class _Model:
    """A state is each key's DUMP and whether it expires, and the watches that are still whole."""

    def __init__(self, judge, history):
        self._judge, self._history = judge, history
        self._states = [(((None, False),) * len(KEYS), frozenset())]
        self._numbers = {self._states[0]: 0}
        self.tried, self.placed = set(), set()
        self.step = cache(self._step)

    def _step(self, number, index):
        self.tried.add(index)
        state = self._next(*self._states[number], self._history[index])
        if state is None:
            return _ILLEGAL
        self.placed.add(index)
        if state not in self._numbers:
            self._numbers[state] = len(self._states)
            self._states.append(state)
        return self._numbers[state]

    def _next(self, data, watches, operation):
        """A watch is a client and a key. Its key becomes None once that has changed."""
        client, (name, *rest) = operation.client, operation.commands[0]
        if name == b"WATCH":
            is_done = operation.replies == (("+", b"OK"),)
            return (data, watches | {(client, rest[0])}) if is_done else None
        if operation.is_transaction:
            own = {watch for watch in watches if watch[0] == client}
            if operation.replies is None:
                return (data, watches - own) if own else None
            if (client, None) in own:
                return None
            watches -= own
        if (after := self._run(data, operation)) is None:
            return None
        changed = {key for key, old, new in zip(KEYS, data, after, strict=True) if old != new}
        return after, frozenset((who, None if key in changed else key) for who, key in watches)

    def _run(self, data, operation):
        load = [(b"FLUSHALL",)] + [
            (b"RESTORE", key, 900_000 * expires, dump)
            for key, (dump, expires) in zip(KEYS, data, strict=True)
            if dump
        ]
        # SPOP was free to take any member that was there.
        pairs = [
            ((b"SREM", words[1], reply.value), Reply(":", b"1"))
            if words[0] == b"SPOP" and reply.kind == "$" and reply.value is not None
            else (words, reply)
            for words, reply in zip(operation.commands, operation.replies, strict=True)
        ]
        commands = [*load, *(words for words, _ in pairs), *_SAVE]
        self._judge.send(*commands)
        replies = [parse(self._judge.read())[0] for _ in commands][len(load) :]
        if not all(agree(*pair, judged, 0) for pair, judged in zip(pairs, replies, strict=False)):
            return None
        saved = [reply.value for reply in replies[len(pairs) :]]
        return tuple(zip(saved[::2], [one == b"1" for one in saved[1::2]], strict=True))
