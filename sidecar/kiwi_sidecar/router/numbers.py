"""Numbers as Redis reads and writes them."""

import math
import re
from decimal import Decimal
from fractions import Fraction

from kiwi_sidecar.router.errors import Rejection

INTEGERS = range(-(2**63), 2**63)
NOT_AN_INTEGER = "ERR value is not an integer or out of range"
NOT_A_FLOAT = "ERR value is not a valid float"
NOT_POSITIVE = "ERR value is out of range, must be positive"

_INTEGER = re.compile(rb"0|-?[1-9][0-9]{0,18}")
_DECIMAL = re.compile(rb"[+-]?([0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")
_HEXADECIMAL = re.compile(
    rb"([+-]?)0x(?=\.?[0-9a-f])([0-9a-f]*+)\.?([0-9a-f]*+)(?:p([+-]?[0-9]{1,5}))?", re.IGNORECASE
)
_INFINITY = re.compile(rb"[+-]?inf(inity)?", re.IGNORECASE)
_LONGEST_FLOAT_BYTES = 5119
# x86's long double, in which Redis adds for INCRBYFLOAT.
_LONG_BITS, _LONG_LEAST_EXPONENT, _LONG_LIMIT = 64, -16445, 2**16384
_LONG_DECIMALS = 17


def integer(text: bytes, error: str = NOT_AN_INTEGER) -> int:
    if not _INTEGER.fullmatch(text) or (number := int(text)) not in INTEGERS:
        raise Rejection(error)
    return number


def negatable(text: bytes) -> int:
    if (number := integer(text)) == INTEGERS.start:
        most = INTEGERS[-1]
        raise Rejection(f"ERR value is out of range, value must between {-most} and {most}")
    return number


def count(text: bytes) -> int:
    if (number := integer(text, NOT_POSITIVE)) < 0:
        raise Rejection(NOT_POSITIVE)
    return number


def text_of(number: int) -> bytes:
    return b"%d" % number


def span(start: int, stop: int, length: int) -> range:
    """The indexes from `start` to `stop`, of which a negative one counts from the end."""
    first = max(start + length, 0) if start < 0 else start
    last = stop + length if stop < 0 else min(stop, length - 1)
    return range(first, max(last + 1, first))


def double(text: bytes, error: str = NOT_A_FLOAT, *, may_round_off: bool = False) -> float:
    """Without `may_round_off`, a number that would become 0 or infinite is refused."""
    if _INFINITY.fullmatch(text):
        return float(text)
    if not (found := _DECIMAL.fullmatch(text)):
        raise Rejection(error)
    number = float(text)
    if not may_round_off and (math.isinf(number) or (not number and found[1].strip(b"0."))):
        raise Rejection(error)
    return number


def score_text(score: float) -> bytes:
    if math.isinf(score):
        return repr(score).encode()
    if score.is_integer() and abs(score) <= 2**62:
        return b"%.0f" % score
    number = Decimal(repr(score)).normalize()
    _, digits, exponent = number.as_tuple()
    magnitude = abs(number.adjusted())
    assert isinstance(exponent, int)
    is_plain = magnitude < len(digits) + 7 if exponent >= 0 else exponent > -7 or magnitude < 4
    return format(number, "f" if is_plain else "e").encode()


def respelt_score(text: bytes) -> bytes:
    """Kiwi writes no exponents."""
    return text if len(text) <= 8 else score_text(float(text))


def long_double(text: bytes, error: str = NOT_A_FLOAT) -> Fraction | None:
    """None if it is infinite."""
    if _INFINITY.fullmatch(text):
        return None
    if len(text) > _LONGEST_FLOAT_BYTES:
        raise Rejection(error)
    if found := _HEXADECIMAL.fullmatch(text):
        sign, whole, part, power = found.groups(b"0")
        exact = int(sign + whole + part, 16) * Fraction(2) ** (int(power) - 4 * len(part))
    elif not (found := _DECIMAL.fullmatch(text)):
        raise Rejection(error)
    elif not found[1].strip(b"0."):
        return Fraction(0)
    elif len(text) - found.end(1) > 8 or abs(Decimal(text.decode()).adjusted()) > 5000:
        raise Rejection(error)  # before a power of ten is worked out that would take minutes
    else:
        exact = Fraction(Decimal(text.decode()))
    number = _rounded(exact)
    if abs(number) >= _LONG_LIMIT or (exact and not number):
        raise Rejection(error)
    return number


def long_sum(first: Fraction | None, second: Fraction | None) -> bytes:
    if first is None or second is None or abs(total := _rounded(first + second)) >= _LONG_LIMIT:
        raise Rejection("ERR increment would produce NaN or Infinity")
    scaled = round(total * 10**_LONG_DECIMALS)
    digits = str(Decimal(abs(scaled))).zfill(_LONG_DECIMALS + 1)  # `int` prints only 4,300
    text = f"{digits[:-_LONG_DECIMALS]}.{digits[-_LONG_DECIMALS:]}".rstrip("0").rstrip(".")
    return (f"-{text}" if scaled < 0 else text).encode()


def _rounded(exact: Fraction) -> Fraction:
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent += abs(exact) >= Fraction(2) ** exponent
    unit = Fraction(2) ** max(exponent - _LONG_BITS, _LONG_LEAST_EXPONENT)
    return round(exact / unit) * unit
