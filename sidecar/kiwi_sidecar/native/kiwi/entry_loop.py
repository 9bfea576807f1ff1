"""The compiled loop of `entries`: joins meta rows with their data rows, and writes JSON lines.

Each function that writes a piece of JSON takes an address, and returns the one after what it
wrote. It may scribble on the next few bytes too.
"""

import json
import math
from typing import NamedTuple

import numpy as np

from kiwi_sidecar.formats.families import HASH_DATA, LIST_DATA, META, SET_DATA, ZSET_SCORE
from kiwi_sidecar.native import functions
from kiwi_sidecar.native.compiled_log import little_endian
from kiwi_sidecar.native.jit import address_of, bytes_at, float_at, per_row, shared, store_word
from kiwi_sidecar.native.kiwi import rows, values
from kiwi_sidecar.native.kiwi.ranges import skip_to
from kiwi_sidecar.native.kiwi.routes import Buffer, Numbers


def literal(text: str) -> Buffer:
    return np.frombuffer(text.encode(), np.uint8)


FINISHED, FULL, AT_VECTORS, UNKNOWN_ROW, READ_FAILED = range(5)
NOTES = 4

# The notes. The last is 0 between lines, and within one is 1 more than the members written.
_KEY_SIZE, _VALUE_SIZE, _ERROR, _PLACE = range(NOTES)
_SLACK = 128  # for the punctuation and numbers around a row's text
_ALL_BUT_THE_SIGN = (1 << 63) - 1
_FAMILY_OF_TYPE = np.array([META, HASH_DATA, SET_DATA, LIST_DATA, ZSET_SCORE])
_KEY, _EXPIRY, _VALUE = map(literal, ('{"key": "', '", "expire_at": ', ', "value": '))
_TYPE, _NULL, _COMMA, _COLON, _END = map(literal, ('", "type": "', "null", ", ", ": ", "}\n"))
_NAMES = [rows.TYPE_NAMES.get(kind, "") for kind in range(max(rows.TYPE_NAMES) + 1)]
_NAME_TEXT, _NAME_STARTS = literal("".join(_NAMES)), np.cumsum([0, *map(len, _NAMES)])
_BRACE, _CLOSING_BRACE, _BRACKET, _CLOSING_BRACKET = b"{}[]"
MOST_BYTES_PER_BYTE = 6
_LONGEST_FLOAT = 32
_SCIENTIFIC, _FIXED = 1, 2
_QUOTE, _POINT, _ZERO = b'".0'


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


class Reading(NamedTuple):
    iterators: Numbers  # by family
    owners: Buffer  # by slot
    number: int  # only this owner's keys are written
    now_microseconds: int


@shared
def _put_head(at: int, key: int, end: int, meta: int, meta_size: int) -> int:
    at, start = put(at, _KEY), key + rows.RESERVED
    while start < key + end - 2:
        zero = functions.memchr(start, 0, key + end - start)
        at, start = put_characters(at, start, min(zero + 1, key + end - 2) - start), zero + 2
    kind = bytes_at(meta)[0]
    at = put(put(at, _TYPE), _NAME_TEXT[_NAME_STARTS[kind] : _NAME_STARTS[kind + 1]])
    at, expiry = put(at, _EXPIRY), rows.expiry_of(bytes_at(meta), meta_size)
    seconds = (expiry >> 1 & _ALL_BUT_THE_SIGN) // 500_000  # it is unsigned, and can pass 2**63
    return put(put_natural(at, seconds) if expiry else put(at, _NULL), _VALUE)


@shared
def _put_member(at: int, family: int, name: int, name_size: int, value: int, size: int) -> int:
    if family == SET_DATA:
        return put_string(at, name, name_size)
    if family == ZSET_SCORE:
        at = put(put_string(put_byte(at, _BRACKET), name + 8, name_size - 8), _COMMA)
        return put_byte(put_float(at, float_at(name)), _CLOSING_BRACKET)
    if family == HASH_DATA:
        at = put(put_string(at, name, name_size), _COLON)
    return put_string(at, value, size - values.ELEMENT_TRAILER)


@shared
def _put_members(
    at: int, limit: int, family: int, iterator: int, key: int, end: int, meta: int, notes: Numbers
) -> tuple[int, int]:
    """Returns FINISHED at the collection's end or else why it stopped, and where the text ends."""
    version, sizes = rows.version_of(bytes_at(meta)), address_of(notes)
    while functions.iterator_valid(iterator):
        row = functions.iterator_key(iterator, sizes + 8 * _KEY_SIZE)
        value = functions.iterator_value(iterator, sizes + 8 * _VALUE_SIZE)
        size, value_size = notes[_KEY_SIZE], notes[_VALUE_SIZE]
        if size < end + 8 or functions.memcmp(row, key, end):
            break
        if rows.version_at(family, bytes_at(row), end) != version:
            break
        name, name_size = row + end + 8, size - end - 8 - rows.PADDING
        if name_size < (8 if family in (LIST_DATA, ZSET_SCORE) else 0):
            return UNKNOWN_ROW, at
        if at + MOST_BYTES_PER_BYTE * (size + value_size) + _SLACK > limit:
            return FULL, at
        if family != LIST_DATA or values.is_in_list(
            bytes_at(meta), little_endian(bytes_at(name), 0, 8)
        ):
            at = put(at, _COMMA) if notes[_PLACE] > 1 else at
            at = _put_member(at, family, name, name_size, value, value_size)
            notes[_PLACE] += 1
        functions.iterator_next(iterator)
    functions.iterator_error(iterator, sizes + 8 * _ERROR)
    return READ_FAILED if notes[_ERROR] else FINISHED, at


@per_row
def write_entries(reading: Reading, notes: Numbers, text: Buffer) -> tuple[int, int, int]:
    """Goes on from where it stopped, which may be within a line. `notes` begins as zeros.

    Returns why it stopped, the length of the text, and any error message. At a vector set it has
    written the line up to its value.
    """
    metas, sizes = reading.iterators[META], address_of(notes)
    start = at = address_of(text)
    limit = start + len(text)
    while functions.iterator_valid(metas):
        key = functions.iterator_key(metas, sizes + 8 * _KEY_SIZE)
        meta = functions.iterator_value(metas, sizes + 8 * _VALUE_SIZE)
        size, meta_size = notes[_KEY_SIZE], notes[_VALUE_SIZE]
        slot = rows.slot_of_row(META, bytes_at(key), size, len(reading.owners))
        is_owned = slot == rows.MALFORMED or reading.owners[slot] == reading.number
        if slot == rows.MALFORMED or (is_owned and not values.is_whole(bytes_at(meta), meta_size)):
            return UNKNOWN_ROW, at - start, 0
        if not is_owned or not rows.is_live(bytes_at(meta), meta_size, reading.now_microseconds):
            functions.iterator_next(metas)
            continue

        kind, end = bytes_at(meta)[0], rows.prefix_end(META, bytes_at(key), size)
        if not notes[_PLACE]:
            if at + MOST_BYTES_PER_BYTE * (size + meta_size) + size + _SLACK > limit:
                return FULL, at - start, 0
            at = _put_head(at, key, end, meta, meta_size)
        if kind == rows.VECTOR_SET:
            return AT_VECTORS, at - start, 0
        if kind == rows.STRING:
            at = put_string(at, meta + 1, meta_size - 1 - values.META_TRAILER)
        else:
            family = _FAMILY_OF_TYPE[kind]
            members = reading.iterators[family]
            if not notes[_PLACE]:
                at, notes[_PLACE] = put_byte(at, _BRACE if kind == rows.HASH else _BRACKET), 1
                # The key to look for is put together where the text will go on.
                functions.memmove(at, key, end)
                functions.memmove(at + end, meta + rows.VERSION_AT, 8)
                skip_to(family, members, at, end + 8, notes)
            status, at = _put_members(at, limit, family, members, key, end, meta, notes)
            if status != FINISHED:
                return status, at - start, notes[_ERROR]
            at = put_byte(at, _CLOSING_BRACE if kind == rows.HASH else _CLOSING_BRACKET)
        at, notes[_PLACE] = put(at, _END), 0
        functions.iterator_next(metas)
    return FINISHED, at - start, 0
