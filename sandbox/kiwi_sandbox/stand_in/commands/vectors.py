"""Vector sets. Kiwi writes only unquantised ones, each vector as a direction and a length."""

import math
import struct
from collections import deque

import numpy as np
from numpy.typing import NDArray

from kiwi_sandbox.stand_in.commands.table import Session, command
from kiwi_sandbox.stand_in.records import Draft
from kiwi_sandbox.stand_in.resp import CommandError, finite, integer, wrong_arity
from kiwi_sidecar.formats.families import VECTOR_DATA
from kiwi_sidecar.native.kiwi import rows, values

INVALID = "ERR invalid vector specification"
MAX_DIMENSION = 4096
# The format, the quantisation, the metric and flags; the dimension; a count of changes.
_MIDDLE = struct.Struct("<4sIQ")
_UNQUANTISED_COSINE = bytes([1, values.FLOATS, 1, 0])

Vector = NDArray[np.float64]


class VectorSet(Draft):
    def __init__(self, session: Session, name: bytes) -> None:
        super().__init__(session.key(name), rows.VECTOR_SET)

    @property
    def dimension(self) -> int:
        return int(_MIDDLE.unpack(self.meta.middle)[1])

    def require_dimension_of(self, vector: Vector) -> None:
        if len(vector) != self.dimension:
            raise CommandError("ERR vector dimension mismatch")

    def vector_of(self, element: bytes) -> list[float] | None:
        value = self.row(VECTOR_DATA, element)
        return None if value is None else values.vector_of(value)

    def commit(self) -> None:
        form, dimension, revision = _MIDDLE.unpack(self.meta.middle)
        self.meta.middle = _MIDDLE.pack(form, dimension, revision + 1)
        super().commit()


def _take(words: deque[bytes]) -> bytes:
    if not words:
        raise CommandError(INVALID)
    return words.popleft()


def _take_vector(words: deque[bytes]) -> Vector:
    form, first = _take(words).upper(), _take(words)
    if form == b"FP32" and first and len(first) % 4 == 0:
        components = np.frombuffer(first, "<f4").tolist()
    elif form == b"VALUES":
        dimension = integer(first, least=1, error=INVALID)
        components = [finite(_take(words), error=INVALID) for _ in range(dimension)]
    else:
        raise CommandError(INVALID)
    if len(components) > MAX_DIMENSION:
        raise CommandError("ERR vector dimension exceeds max_dimension")
    if not math.hypot(*components) <= float(np.finfo(np.float32).max):
        raise CommandError(INVALID)
    return np.array(components, np.float32).astype(np.float64)


def _normalised(vector: Vector) -> tuple[NDArray[np.float32], float]:
    length = math.hypot(*vector)
    return (vector / length if length else np.abs(vector)).astype("<f4"), length


@command(bare_wrong_type=True)
def vadd(session: Session, *arguments: bytes) -> object:
    if len(arguments) < 4:
        raise wrong_arity("VADD")
    words = deque(arguments[1:])
    vector = _take_vector(words)
    if not words:
        raise wrong_arity("VADD")
    element = words.popleft()
    if not words:
        raise CommandError(
            "ERR default Q8 quantization is not supported in Phase 1; specify NOQUANT"
        )
    for option in map(bytes.upper, words):
        if option in (b"Q8", b"BIN", b"CAS", b"EF", b"SETATTR", b"M"):
            raise CommandError(f"ERR VADD option {option.decode()} is not supported yet")
        if option != b"NOQUANT":
            raise CommandError("ERR invalid option after element")
    draft = VectorSet(session, arguments[0])
    if not draft.key.live:
        draft.meta.version = draft.key.instance.take_generation()
        draft.meta.middle = _MIDDLE.pack(_UNQUANTISED_COSINE, len(vector), 0)
    draft.require_dimension_of(vector)
    direction, length = _normalised(vector)
    head = (values.VECTOR_MAGIC, values.FLOATS, 0, len(vector), length, direction.nbytes)
    is_new = draft.add(VECTOR_DATA, element, values.VECTOR_HEAD.pack(*head) + direction.tobytes())
    draft.commit()
    return is_new


@command(bare_wrong_type=True)
def vrem(session: Session, name: bytes, element: bytes) -> object:
    return bool(VectorSet(session, name).commit_without(VECTOR_DATA, [element]))


@command(bare_wrong_type=True)
def vcard(session: Session, name: bytes) -> object:
    return VectorSet(session, name).meta.count


@command(bare_wrong_type=True)
def vdim(session: Session, name: bytes) -> object:
    draft = VectorSet(session, name)
    if not draft.key.live:
        raise CommandError("ERR key does not exist")
    return draft.dimension


@command(bare_wrong_type=True)
def vemb(session: Session, name: bytes, element: bytes) -> object:
    return VectorSet(session, name).vector_of(element)


@command(bare_wrong_type=True)
def vismember(session: Session, name: bytes, element: bytes) -> object:
    return vemb(session, name, element) is not None


def _take_query(draft: VectorSet, words: deque[bytes]) -> Vector:
    if words[0].upper() != b"ELE":
        return _take_vector(words)
    words.popleft()
    if (stored := draft.vector_of(_take(words))) is None:
        raise CommandError("ERR element not found in set")
    return np.array(stored)


def _similarity(one: Vector, other: Vector) -> float:
    products = _normalised(one)[0].astype(np.float64) * _normalised(other)[0]
    return (min(max(math.fsum(products), -1.0), 1.0) + 1) / 2


@command(bare_wrong_type=True)
def vsim(session: Session, name: bytes, form: bytes, first: bytes, *others: bytes) -> object:
    draft, words = VectorSet(session, name), deque((form, first, *others))
    if not draft.key.live:
        return []
    query = _take_query(draft, words)
    draft.require_dimension_of(query)
    count, with_scores = 10, False
    while words:
        option = words.popleft().upper()
        if option == b"COUNT":
            count = integer(_take(words), least=1, error=INVALID)
        elif option not in (b"WITHSCORES", b"TRUTH"):
            raise CommandError(INVALID)
        with_scores |= option == b"WITHSCORES"
    if count > session.config.vector_max_k:
        raise CommandError("ERR vector search count exceeds max_k")
    vectors = draft.stored.vectors()
    scores = {element: _similarity(query, np.array(vectors[element])) for element in vectors}
    nearest = sorted(scores, key=lambda element: (-scores[element], element))[:count]
    return {element: scores[element] for element in nearest} if with_scores else nearest
