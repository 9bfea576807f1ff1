"""Writes JSON from compiled loops. Each function takes an address, and returns the one after what
it wrote. It may scribble on the next few bytes too."""

import json
import math

import numpy as np

from kiwi_sidecar.native import functions
from kiwi_sidecar.native.jit import bytes_at, shared, store_word
from kiwi_sidecar.native.kiwi.routes import Buffer

MOST_BYTES_PER_BYTE = 6
_LONGEST_FLOAT = 32
_SCIENTIFIC, _FIXED = 1, 2
_QUOTE, _POINT, _ZERO = b'".0'


def literal(text: str) -> Buffer:
    return np.frombuffer(text.encode(), np.uint8)


_SPELLINGS = [json.dumps(chr(byte))[1:-1].encode() for byte in range(256)]
_WORDS = np.array([int.from_bytes(spelling, "little") for spelling in _SPELLINGS])
_LENGTHS = np.array([len(spelling) for spelling in _SPELLINGS])
_NOT_A_NUMBER, _INFINITY, _MINUS_INFINITY = map(literal, ('"nan"', '"inf"', '"-inf"'))


@shared
def put(at: int, text: Buffer) -> int:
    for index in range(len(text)):
        bytes_at(at)[index] = text[index]
    return at + len(text)


@shared
def put_byte(at: int, byte: int) -> int:
    bytes_at(at)[0] = byte
    return at + 1


@shared
def put_characters(at: int, source: int, size: int) -> int:
    """One character for each byte, and no quotes."""
    for index in range(size):
        byte = bytes_at(source)[index]
        store_word(at, _WORDS[byte])
        at += _LENGTHS[byte]
    return at


@shared
def put_string(at: int, source: int, size: int) -> int:
    return put_byte(put_characters(put_byte(at, _QUOTE), source, size), _QUOTE)


@shared
def put_natural(at: int, number: int) -> int:
    digits, rest = 1, number // 10
    while rest > 0:
        digits, rest = digits + 1, rest // 10
    for index in range(digits):
        bytes_at(at)[digits - 1 - index] = _ZERO + number % 10
        number //= 10
    return at + digits


@shared
def put_float(at: int, number: float) -> int:
    """As Python spells it. JSON has no infinity, so that is a string."""
    if math.isnan(number):
        return put(at, _NOT_A_NUMBER)
    if math.isinf(number):
        return put(at, _INFINITY) if number > 0 else put(at, _MINUS_INFINITY)
    if number and not 1e-4 <= abs(number) < 1e16:
        return functions.shortest_decimal(at, at + _LONGEST_FLOAT, _SCIENTIFIC, number)
    end = functions.shortest_decimal(at, at + _LONGEST_FLOAT, _FIXED, number)
    return end if functions.memchr(at, _POINT, end - at) else put_byte(put_byte(end, _POINT), _ZERO)
