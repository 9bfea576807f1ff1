"""Draws the arguments of one episode's commands, from few enough values that they meet."""

import random

from kiwi_model.command_names import ACCEPTED
from tests.compatibility.forms import FAMILIES

TYPES = ["string", "hash", "list", "set", "zset", "lex"]
_YEAR_2100_SECONDS = 4_102_444_800

_PLAIN = [b"a", b"b", b"c", b"ab", b"abc", b"B", b"1", b"2", b"10", b"-1", b"hello world"]
_AWKWARD = [
    *(b"", b" ", b"\0", b"\0\0", b"a\0", b"a\0b", b"\0\1", b"\1", b"\r\n", b"a\r\n+OK"),
    *(b"\xff", b"\xfe", b"\xff\xff", b"a\xff", b"\x80", b"\xc3", b"\xc3\xa9", b"\xe4\xb8\xad"),
    *(b"\xef\xbf\xbd", b"a\xef\xbf\xbd", b"*", b"a*", b"?", b"[a]", b"\\", b"{a}", b"(a", b"-"),
    *(b"+", b"01", b"1.0", b"nx", b"withscores", b"x" * 70, b"\xf0\x9f" * 150),
]
_NOT_INTEGERS = [
    *(b"+1", b"01", b" 1", b"1 ", b"1e3", b"1.0", b"inf", b"nan", b"-0", b"", b"a", b"0x1", b"1_0"),
    *(b"1\0", b"\xff", b"-", b"9223372036854775808", b"-9223372036854775809"),
]
_LARGE_INTEGERS = [
    b"%d" % (sign * size)
    for sign in (1, -1)
    for size in (2**31 - 1, 2**31, 2**32, 2**32 + 1, 2**53 + 1, 2**63 - 2, 2**63 - 1)
] + [b"%d" % -(2**63)]
_SCORES = [b"0", b"1", b"1", b"2", b"3", b"-1", b"-2", b"1.5", b"-0.25", b"10", b"100"]
_ODD_REALS = [
    *(b"inf", b"-inf", b"+inf", b"Infinity", b"-0", b"0.1", b"0.2", b"3.0", b"1e3", b"1E-7", b".5"),
    *(b"5.", b"1e15", b"1e17", b"1e21", b"1e308", b"-1e308", b"5e-324", b"1e400", b"1e-400"),
    *(b"123456789.123456789", b"9007199254740993", b"1.0000000000000002", b"0x10", b"1e"),
]
_PATTERNS = [
    *(b"*", b"a*", b"*b", b"?", b"??", b"*?*", b"[a-c]", b"[^a]*", b"[c-a]*", b"[ab", b"[]", b""),
    *(b"\\*", b"a\\", b"[\\]]", b"[!a]", b"A*", b"*\xff", b"*\0*", b"[\x80-\xff]*", b"**a", b"1*"),
]
_COMMANDS = sorted(name.encode() for name in ACCEPTED if not name.startswith("v"))


class Arguments:
    """Three keys have the episode's own type, and two have others."""

    def __init__(self, seed, family, prefix, protocol):
        self.random = random.Random(seed)
        self._protocol = protocol
        self._oddity = self.pick([0, 0.03, 0.1, 0.25])
        words = _PLAIN + _AWKWARD * self.pick([0, 1])
        self._members = self.random.sample(words, self.pick([3, 6, 9]))
        self._values = self.random.sample(words, 4)
        self._same_score = self.pick([b"0", b"0", b"-1.5", b"7"])
        self._lifetimes = self.random.randrange(1, 1000)
        if not prefix:
            names = [b"", *self.random.sample(_PLAIN + _AWKWARD[1:], 4)]
            self.random.shuffle(names)
        else:
            prefix = b"{%b}" % prefix if self.chance(0.2) else prefix
            names = [prefix + b":" + name for name in self.random.sample(words, 5)]
        # Beside a sorted set with many scores, a lexical range could meet it.
        others = [one for one in TYPES if one != ("zset" if family == "lex" else "lex")]
        others = ["string"] if family == "vector" else others
        self.homes = dict(zip(names, [family] * 3 + self.random.choices(others, k=2), strict=True))
        self.keys = names

    def pick(self, choices):
        return choices[int(self.random.random() * len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def enlarge(self, count, member_bytes):
        """Returns many new members, of which later commands name a few."""
        stem = self.pick(self._members)[:8]
        members = [(b"%b%d" % (stem, number)).ljust(member_bytes, b".") for number in range(count)]
        self._members += self.random.sample(members, 4)
        return members

    def _number(self, usual, *odd):
        return self.pick(self.pick(odd)) if self.chance(self._oddity) else usual

    def _between(self, low, high):
        return b"%d" % self.pick(range(low, high + 1))

    def key(self):
        return self.pick(self.keys)

    def _key_of(self, *homes):
        at_home = [key for key, home in self.homes.items() if home in homes]
        return self.pick(at_home) if at_home and self.chance(0.93) else self.key()

    def string(self):
        return self._key_of("string")

    def hash(self):
        return self._key_of("hash")

    def list(self):
        return self._key_of("list")

    def set(self):
        return self._key_of("set")

    def zset(self):
        return self._key_of("zset")

    def lex(self):
        return self._key_of("lex")

    def vector(self):
        return self._key_of("vector")

    def source(self):
        return self._key_of("zset", "set")

    def member(self):
        return self.pick(self._members)

    def name(self):
        """Valkey checks a client's name only up to its first NUL."""
        return self.member().replace(b"\0", b"")

    def value(self):
        return self.pick(self._values)

    def pattern(self):
        return self.pick(_PATTERNS) if self.chance(0.8) else self.member() + self.pick([b"", b"*"])

    def integer(self):
        return self._number(self._between(-5, 20), _NOT_INTEGERS, _LARGE_INTEGERS)

    def index(self):
        reach = self.pick([2, 4, 12, 12, 300])
        return self._number(self._between(-reach, reach), _NOT_INTEGERS, _LARGE_INTEGERS)

    def short_index(self):
        """Valkey's LSET cuts an index to 32 bits, and so overwrites another element."""
        return self._number(self._between(-8, 8), _NOT_INTEGERS, [b"2147483647", b"-2147483648"])

    def skip(self):
        """What Valkey makes of a negative offset in LIMIT depends on the set's encoding."""
        return self._number(self._between(0, self.pick([2, 9])), _NOT_INTEGERS, [b"4294967297"])

    def count(self):
        """A large negative one would have SRANDMEMBER fill the memory."""
        large = [b"1000", b"-200", b"2147483648", b"4294967297", b"-9223372036854775808"]
        return self._number(self.pick([b"1", b"2", self._between(-3, 9)]), _NOT_INTEGERS, large)

    def cursor(self):
        return self._number(b"0", [b"0", b"0", b"a", b"1.5", b" 0", b"18446744073709551616"])

    def bit(self):
        return self._number(self._between(0, 1), _NOT_INTEGERS, [b"2", b"-1"])

    def bit_offset(self):
        return self._number(self._between(0, 70), _NOT_INTEGERS, [b"-1", b"9999", b"4294967296"])

    def byte_offset(self):
        return self._number(self._between(0, 12), _NOT_INTEGERS, [b"-1", b"999", b"536870912"])

    def plain_score(self):
        return self.pick(_SCORES)

    def same_score(self):
        return self._same_score

    def score(self):
        return self._number(self.plain_score(), _ODD_REALS, _ODD_REALS, _NOT_INTEGERS)

    real = weight = score

    def axis(self):
        return self._between(-9, 9)

    def bound(self):
        return self.pick([b"-inf", b"+inf", self.score(), self.score(), b"(" + self.score()])

    def edge(self):
        usual = self.pick([b"-", b"+", *(mark + self.member() for mark in (b"[", b"[", b"("))])
        return self._number(usual, [b"", b"a", b"[", b"(", b"+a", b"-a", b"[\xff", b"(\0"])

    def _lifetime(self, unit):
        """Never the same twice, or GT and LT would depend on the moment. None is short."""
        self._lifetimes += 1
        seconds = (self._lifetimes * 7919 % 10007 + 1) * 1000
        wrong = [b"0", b"-1", b"-100", b"9223372036854775807", b"-9223372036854775808"]
        far = [b"%d" % (seconds * unit * scale) for scale in (10**7, 10**11)]
        usual = b"%d" % (seconds * unit + self.pick([0, unit // 3]))
        return self._number(usual, _NOT_INTEGERS, wrong, wrong, far)

    def seconds(self):
        return self._lifetime(1)

    def millis(self):
        return self._lifetime(1000)

    def _moment(self, unit):
        usual = _YEAR_2100_SECONDS * unit + self.pick([0, 1, 499, 500, 999, 1000])
        past = [b"0", b"1", b"-1", b"%d" % (1_000_000_000 * unit)]
        far = [b"%d" % (2**63 - 1), b"%d" % -(2**63), b"%d" % (10**11 * unit), b"%d" % 2**53]
        return self._number(b"%d" % usual, _NOT_INTEGERS, past, past, far)

    def at_second(self):
        return self._moment(1)

    def at_milli(self):
        return self._moment(1000)

    def protocol(self):
        return b"%d" % self._protocol

    def command(self):
        return self.pick(_COMMANDS) if self.chance(0.9) else b"nonsense"

    def request(self):
        return self.pick(FAMILIES[self.pick(["key", *TYPES])]).draw(self)
