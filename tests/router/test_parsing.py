import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from redis.connection import Encoder, PythonRespSerializer

from kiwi_sidecar.router.clients.parser import BadRequest, Parser

MOST_BYTES = 1000
PIECES = st.sampled_from(
    [b"\r\n", b"\r", b"\n", b"*1", b"*2", b"$1", b"$0", b"-", b"a", b" ", b"1"]
)
WORDS = st.lists(PIECES, max_size=5).map(b"".join)
seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def packed_by_redis_py(words):
    return b"".join(
        PythonRespSerializer(6000, Encoder("utf-8", "strict", False).encode).pack(*words)
    )


def requests_in(chunks):
    parser = Parser()
    for chunk in chunks:
        words = parser.read_lone(chunk, MOST_BYTES) or parser.read(MOST_BYTES)
        while words is not None:
            yield words
            words = parser.read(MOST_BYTES)


@seeded
@given(st.lists(st.lists(WORDS, max_size=4), max_size=4), st.integers(1, 60))
def test_requests_are_read_however_they_are_cut(arguments, step):
    requests = [[b"COMMAND", *one] for one in arguments]
    stream = b"".join(map(packed_by_redis_py, requests))
    chunks = [stream[start : start + step] for start in range(0, len(stream), step)]
    assert list(requests_in(chunks)) == requests
    assert list(requests_in(map(packed_by_redis_py, requests))) == requests


@seeded
@given(st.lists(PIECES, max_size=16).map(b"".join))
def test_any_bytes_give_the_same_requests_whole_or_one_at_a_time(stream):
    def outcome(chunks):
        found = []
        with contextlib.suppress(BadRequest):
            found.extend(requests_in(chunks))
        return found

    assert outcome([stream]) == outcome([bytes([byte]) for byte in stream])


@pytest.mark.parametrize("stream", [b"*1\r\n$1\r\nab\r\n", b"*1\r\n$-1\r\n", b"*x\r\n", b"*" * 40])
def test_a_wrong_length_is_refused(stream):
    with pytest.raises(BadRequest):
        list(requests_in([stream]))
