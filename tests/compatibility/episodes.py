"""An episode is a few dozen commands on five keys of its own. Its seed and name decide them all.

"keys" episodes run side by side. A "store" episode has the store to itself, and a "vector" one is
judged by Kiwi. A "huge" one has a key that Kiwi cannot send in one reply.
"""

from dataclasses import dataclass

from tests.compatibility.arguments import TYPES, Arguments
from tests.compatibility.forms import FAMILIES, FILLS, SHORT_EXPIRIES, SHORT_EXPIRY_SECONDS

_TRANSACTION_WORDS = {b"MULTI", b"EXEC", b"DISCARD", b"WATCH", b"UNWATCH"}
_ROUNDS = 24


@dataclass(frozen=True)
class Step:
    """Commands that are sent together, on the first connection or the second."""

    commands: list
    connection: int = 0
    pause_seconds: float = 0


@dataclass(frozen=True)
class Episode:
    name: str
    keys: list
    steps: list

    @property
    def has_the_store(self):
        return self.name.startswith("store")

    def one_by_one(self):
        """The same commands, with no pipeline or transaction."""
        steps = [
            Step([words], pause_seconds=step.pause_seconds)
            for step in self.steps
            for words in step.commands
            if words[0].upper() not in _TRANSACTION_WORDS
        ]
        return Episode(self.name, self.keys, steps)


def generate(seed, name, protocol, only=None):
    """`name` is a kind and a number, such as "keys-7". `only` is a set of upper-case commands."""
    return _Author(seed, name, protocol, only).episode()


def is_wanted(kind, only):
    families = [*TYPES, "key", "connection"] if kind in ("keys", "huge") else [kind]
    return any(_chosen(FAMILIES[family], only) for family in families)


def _chosen(forms, only):
    return [form for form in forms if form.names & only] if only else forms


class _Author:
    def __init__(self, seed, name, protocol, only):
        self.name, self.only = name, only
        self.kind, number = name.split("-")
        types = [one for one in TYPES if _chosen(FAMILIES[one], only)] or TYPES
        self.family = "vector" if self.kind == "vector" else types[int(number) % len(types)]
        prefix = b"" if self.kind == "store" else (self.kind[0] + number).encode()
        self.draw = Arguments(f"{seed}/{name}", self.family, prefix, protocol)
        families = [*self.draw.homes.values(), self.family, self.family]
        if self.kind == "vector":
            families = ["vector"]
        else:
            families += ["key", "key"] + ["connection"] * self.draw.pick([0, 0, 1])
            families += ["store"] * 7 * (self.kind == "store")
        self.menu = [forms for one in families if (forms := _chosen(FAMILIES[one], only))]
        self.menu = self.menu or [_chosen(FAMILIES["connection"], only)]

    def episode(self):
        steps = [Step([self.fill(key) for key in self.draw.keys[self.draw.pick([0, 0, 1]) :]])]
        if self.kind == "huge":
            steps += self.large(*self.draw.pick([(60, 100_000), (6000, 1000), (30_000, 150)]))
        elif self.kind != "vector" and self.draw.chance(0.02):
            # Past the sizes at which either server changes its encoding.
            steps += self.large(self.draw.pick([130, 130, 600, 1100, 2500]), self.draw.pick([1, 9]))
        for _ in range(_ROUNDS):
            steps += self.round()
        if self.allows("QUIT") and self.draw.chance(0.05):
            steps.append(Step([(b"QUIT",), (b"DEL", self.draw.key())]))
        return Episode(self.name, self.draw.keys, steps)

    def allows(self, name):
        return self.kind != "vector" and (not self.only or name in self.only)

    def round(self):
        luck = self.draw.random.random()
        if luck < 0.1:
            return [Step(self.several(self.draw.pick([2, 3, 5, 12])))]
        if luck < 0.17 and self.allows("MULTI"):
            return self.transaction()
        if 0.17 <= luck < 0.24:
            key = self.draw.key()
            return [Step([(b"DEL", key)] * self.draw.pick([0, 1]) + [self.fill(key)])]
        if 0.24 <= luck < 0.255 and self.kind != "vector":
            return self.short_expiry()
        if 0.255 <= luck < 0.258 and self.allows("RESET"):
            return [self.reset()]
        return [Step([self.command()])]

    def fill(self, key):
        name, _, *rest = FILLS[self.draw.homes[key]].draw(self.draw)
        return (name, key, *rest)

    def large(self, count, member_bytes):
        key, members = self.draw.keys[0], self.draw.enlarge(count, member_bytes)
        if self.family == "string":
            return [Step([(b"SET", key, b"".join(members))])]
        name = self.fill(key)[0]
        words = {
            "hash": lambda member: (member, self.draw.value()),
            "zset": lambda member: (b"%d" % self.draw.pick(range(-50, 200)), member),
            "lex": lambda member: (self.draw.same_score(), member),
        }.get(self.family, lambda member: (member,))
        return [Step([(name, key, *(word for member in members for word in words(member)))])]

    def command(self):
        words = self.draw.pick(self.draw.pick(self.menu)).draw(self.draw)
        luck = self.draw.random.random()
        # A stray word is one of the episode's keys, so that no other episode's is ever written.
        if luck < 0.015:
            del words[self.draw.pick(range(1, len(words) + 1)) :]
        elif luck < 0.03:
            words.append(self.draw.key())
        elif luck < 0.04 and len(words) > 1:
            words[self.draw.pick(range(1, len(words)))] = self.draw.key()
        elif luck < 0.15:
            case = self.draw.pick([bytes.lower, bytes.title])
            words = [case(word) if word.isalpha() and word.isupper() else word for word in words]
        return tuple(words)

    def several(self, count):
        """Only a lone SPOP can be repeated on the judge, so these take all or nothing."""
        return [
            (*words[:2], self.draw.pick([b"0", b"100000"]))
            if words[0].upper() == b"SPOP"
            else words
            for words in (self.command() for _ in range(count))
        ]

    def short_expiry(self):
        forms = _chosen(SHORT_EXPIRIES, self.only)
        commands = [tuple(self.draw.pick(forms).draw(self.draw))] if forms else []
        return [Step([words], pause_seconds=SHORT_EXPIRY_SECONDS) for words in commands]

    def reset(self):
        return Step([(b"RESET",), (b"HELLO", self.draw.protocol())])

    def transaction(self):
        draw, steps = self.draw, []
        if self.allows("WATCH") and draw.chance(0.5):
            steps.append(Step([(b"WATCH", *(draw.key() for _ in range(draw.pick([1, 1, 3]))))]))
            if draw.chance(0.1):
                steps += self.short_expiry()
            steps += [self.meddling(draw.pick([0, 1])) for _ in range(draw.pick([0, 1, 2]))]
            if draw.chance(0.1):
                steps.append(Step([(b"UNWATCH",)]))
        body = self.several(draw.pick([0, 1, 2, 3, 6]))
        body = [words for words in body if words[0].upper() not in (b"EXEC", b"DISCARD")]
        if draw.chance(0.04):
            body.append(draw.pick([(b"MULTI",), (b"WATCH", draw.key())]))
        end = draw.pick([Step([(b"EXEC",)])] * 12 + [Step([(b"DISCARD",)]), self.reset()])
        if draw.chance(0.6):
            return [*steps, Step([(b"MULTI",), *body, *end.commands])]
        steps += [Step([words]) for words in [(b"MULTI",), *body]]
        return steps + [self.meddling(1)] * draw.pick([0, 1]) + [end]

    def meddling(self, connection):
        (words,) = self.several(1)
        is_hello = words[0].upper() == b"HELLO"  # the second connection stays in RESP2
        return Step([(b"PING",) if is_hello else words], connection)
