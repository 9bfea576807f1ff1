"""The members of a sorted set, and their scores."""

import math
import operator
import sys
from binascii import crc32
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from kiwi_sidecar.router import numbers, patterns, resp
from kiwi_sidecar.router.commands import expiry, scanning
from kiwi_sidecar.router.commands.collections.sets import member_pages, size_of
from kiwi_sidecar.router.commands.collections.zset_ranges import rank_pages
from kiwi_sidecar.router.commands.paging import (
    check_readable,
    in_small_groups,
    keep_for_good,
    look_up,
    singly,
    total,
    write_all,
)
from kiwi_sidecar.router.commands.updates import update
from kiwi_sidecar.router.errors import SYNTAX, Rejection, wrong_arity
from kiwi_sidecar.router.execution.database import Database, together
from kiwi_sidecar.router.execution.locks import Mode

Scores = dict[bytes, float]
Merge = Callable[[float, float], float]

_FLAGS = frozenset({b"NX", b"XX", b"GT", b"LT", b"CH", b"INCR"})
_AGGREGATES: dict[bytes, Merge] = {
    b"SUM": operator.add,
    b"MIN": min,
    b"MAX": max,
}
_SCAN_BYTES = 8 << 20
_BYTES_PER_SCANNED_MEMBER = 64


class _Source(NamedTuple):
    key: bytes
    weight: float
    size: int
    is_set: bool


def _finite(score: float) -> float:
    if math.isinf(score):
        raise Rejection("ERR an infinite score cannot be stored; use a large one, such as 1e300")
    return score


def _score_reply(db: Database, text: bytes | None) -> bytes:
    if text is None:
        return resp.null(db.protocol)
    return resp.double(numbers.respelt_score(text), db.protocol)


async def zscore(db: Database, key: bytes, member: bytes) -> bytes:
    return _score_reply(db, await db.fetch(b"ZSCORE", key, member))


async def zmscore(db: Database, key: bytes, *members: bytes) -> bytes:
    texts = await look_up(db, b"ZMSCORE", key, members)
    return resp.array([_score_reply(db, text) for text in texts])


def zrank(name: bytes) -> Callable[..., Awaitable[bytes]]:
    async def run(db: Database, key: bytes, member: bytes, *words: bytes) -> bytes:
        if len(words) > 1:
            raise wrong_arity(db.request.command.name)
        if words and words[0].upper() != b"WITHSCORE":
            raise Rejection(SYNTAX)
        await db.lock(Mode.STABLE)
        found = await together(
            db.fetch(one, key, member) for one in [name, b"ZSCORE"][: 1 + len(words)]
        )
        if None in found:
            return resp.null_array(db.protocol) if words else resp.null(db.protocol)
        rank = resp.integer(found[0])
        return resp.array([rank, _score_reply(db, found[1])]) if words else rank

    return run


async def zrem(db: Database, key: bytes, *members: bytes) -> bytes:
    """As for SREM."""
    return total(await write_all(db, b"ZREM", key, singly(dict.fromkeys(members))))


async def zincrby(db: Database, key: bytes, amount: bytes, member: bytes) -> bytes:
    """Kiwi drops its lock before it adds a new member, and so loses increments."""
    return await zadd(db, key, b"INCR", amount, member)


async def zadd(db: Database, key: bytes, *words: bytes) -> bytes:
    """Kiwi has no options, keeps the first score of a repeated member, and ignores tiny changes."""
    flags, pairs = _parse_zadd(words)
    check_readable(db, singly(member for member, _ in pairs))
    if not flags and all(1 < abs(score) < math.inf for _, score in pairs):
        return await add(db, key, dict(pairs))
    if len(pairs) == 1:
        return await _update_one(db, key, flags, *pairs[0])
    await db.lock(Mode.EXCLUSIVE)
    members = list(dict(pairs))
    texts = await expiry.look(db, key, lambda: look_up(db, b"ZMSCORE", key, members))
    old = {member: float(text) for member, text in zip(members, texts, strict=True) if text}
    new, count = dict(old), 0
    for member, given in pairs:
        if (score := _next_score(flags, new.get(member), given)) is not None:
            count += _is_counted(flags, new.get(member), score)
            if score != new.get(member):  # even if a later pair changes it back
                db.context.watches.touch([key])
            new[member] = score
    await _replace_scores(db, key, old, new)
    return resp.integer(count)


def _parse_zadd(words: Sequence[bytes]) -> tuple[set[bytes], list[tuple[bytes, float]]]:
    start = 0
    while start < len(words) and words[start][:5].upper() in _FLAGS:
        start += 1
    flags, rest = set(map(bytes.upper, words[:start])), words[start:]
    if not rest or len(rest) % 2:
        raise Rejection(SYNTAX)
    if {b"NX", b"XX"} <= flags:
        raise Rejection("ERR XX and NX options at the same time are not compatible")
    if len(flags & {b"NX", b"GT", b"LT"}) > 1:
        raise Rejection("ERR GT, LT, and/or NX options at the same time are not compatible")
    if b"INCR" in flags and len(rest) > 2:
        raise Rejection("ERR INCR option supports a single increment-element pair")
    return flags, list(zip(rest[1::2], map(numbers.double, rest[::2]), strict=True))


def _next_score(flags: set[bytes], old: float | None, given: float) -> float | None:
    """None if the options leave the member alone."""
    if old is None:
        return None if b"XX" in flags else _finite(given)
    score = old + given if b"INCR" in flags else given
    if b"NX" in flags or (b"GT" in flags and score <= old) or (b"LT" in flags and score >= old):
        return None
    if math.isnan(score):
        raise Rejection("ERR resulting score is not a number (NaN)")
    return old if score == old else _finite(score)


def _is_counted(flags: set[bytes], old: float | None, new: float) -> bool:
    return old is None or (b"CH" in flags and new != old)


async def _update_one(
    db: Database, key: bytes, flags: set[bytes], member: bytes, given: float
) -> bytes:
    async def load() -> float | None:
        text = await db.fetch(b"ZSCORE", key, member)
        return None if text is None else float(text)

    def apply(old: float | None) -> tuple[float | None, bytes]:
        if (score := _next_score(flags, old, given)) is None:
            return old, resp.null(db.protocol) if b"INCR" in flags else resp.ZERO
        if b"INCR" in flags:
            return score, resp.double(numbers.score_text(score), db.protocol)
        return score, resp.integer(_is_counted(flags, old, score))

    async def store(old: float | None, new: float | None) -> None:
        assert new is not None
        db.context.watches.touch([key])  # even if the changes that have gathered cancel out
        await _replace_scores(db, key, {} if old is None else {member: old}, {member: new})

    return await update(db, key, ("member", member), load=load, apply=apply, store=store)


async def add(db: Database, key: bytes, scores: Mapping[bytes, float]) -> bytes:
    """Adding 0 turns -0 into 0, as Redis stores it."""
    pairs = [(repr(score + 0).encode(), member) for member, score in scores.items()]
    return total(await write_all(db, b"ZADD", key, pairs))


async def _replace_scores(db: Database, key: bytes, old: Scores, new: Scores) -> None:
    """Kiwi ignores a change of less than a double's epsilon, so that takes a detour."""
    changed = {member: score for member, score in new.items() if old.get(member) != score}
    epsilon = sys.float_info.epsilon
    detours = {
        member: score + 4 * epsilon
        for member, score in changed.items()
        if abs(old.get(member, math.inf) - score) < epsilon
    }
    await add(db, key, detours)
    await add(db, key, changed)


async def zscan(db: Database, key: bytes, cursor: bytes, *words: bytes) -> bytes:
    """Kiwi scans by rank, and so misses members whose scores change. It has no order that lasts.

    So each page is a range of the members' checksums, for which the whole set is read. The cursor
    is the start of that range.
    """
    low, high = scanning.parse_cursor(cursor), 1 << 32
    if (options := await scanning.member_options(db, key, b"zset", words)) is None:
        return scanning.scan_reply(0, [])
    matches = patterns.glob(options.pattern)
    found: list[tuple[int, bytes, bytes]] = []
    size = 0
    async for page in rank_pages(db, key, 0, -1, is_reversed=False, with_scores=True):
        for member, score in zip(page[::2], page[1::2], strict=True):
            if low <= (checksum := crc32(member)) < high and matches(member):
                found.append((checksum, member, score))
                size += len(member) + len(score) + _BYTES_PER_SCANNED_MEMBER
        while size > _SCAN_BYTES and high - low > 1:
            high -= (high - low + 3) // 4
            found = [one for one in found if one[0] < high]
            size = sum(len(one[1]) + len(one[2]) + _BYTES_PER_SCANNED_MEMBER for one in found)
        db.let_go()
        db.keep(size, len(found))
    reply: list[bytes] = []
    for _, member, score in found:
        reply += [member] if options.is_bare else [member, numbers.respelt_score(score)]
    return scanning.scan_reply(high % (1 << 32), reply)


def counted_keys(words: list[bytes]) -> list[bytes]:
    """The sources of ZUNIONSTORE and ZINTERSTORE."""
    is_count = len(words) > 2 and words[2].isdigit() and len(words[2]) < 10
    return words[3 : 3 + int(words[2])] if is_count and int(words[2]) <= len(words) - 3 else []


async def scores_of(db: Database, key: bytes, is_set: bool) -> Scores:
    scores: Scores = {}
    if is_set:
        async for page in member_pages(db, key):
            db.work_on(sum(map(len, page)), len(page))
            scores.update(dict.fromkeys(page, 1.0))
    else:
        async for page in rank_pages(db, key, 0, -1, is_reversed=False, with_scores=True):
            db.work_on(sum(map(len, page)), len(page) // 2)
            scores.update(zip(page[::2], map(float, page[1::2]), strict=True))
    return scores


async def _scores_among(db: Database, key: bytes, is_set: bool, members: list[bytes]) -> Scores:
    answers = await look_up(db, b"SMISMEMBER" if is_set else b"ZMSCORE", key, members)
    return {one: float(answer) for one, answer in zip(members, answers, strict=True) if answer}


def _parse_store(count: int, words: Sequence[bytes]) -> tuple[list[float], Merge]:
    weights, aggregate, position = [1.0] * count, b"SUM", 0
    while position < len(words):
        name, following = words[position].upper(), words[position + 1 : position + 1 + count]
        if name == b"WEIGHTS" and len(following) == count:
            weights = [numbers.double(one, "ERR weight value is not a float") for one in following]
            position += 1 + count
        elif name == b"AGGREGATE" and following and following[0].upper() in _AGGREGATES:
            aggregate, position = following[0].upper(), position + 2
        else:
            raise Rejection(SYNTAX)
    return weights, _AGGREGATES[aggregate]


def _number(score: float) -> float:
    return 0.0 if math.isnan(score) else score


async def _size_and_kind(db: Database, key: bytes) -> tuple[int, bool]:
    """The number of members, and whether it is a set. Any third type is refused."""
    try:
        return await db.fetch(b"ZCARD", key), False
    except Rejection as rejection:
        if not rejection.is_for_wrong_type:
            raise
    return await size_of(db, key), True


async def _union(db: Database, sources: Sequence[_Source], merge: Merge) -> Scores:
    result = Scores()
    for group in in_small_groups((source, source.size) for source in sources):
        found = await together(scores_of(db, one.key, one.is_set) for one in group)
        for source in group:
            for member, score in found.pop(0).items():
                score = _number(score * source.weight)
                result[member] = (
                    _number(merge(result[member], score)) if member in result else score
                )
        db.let_go()
        db.work_on(sum(map(len, result)), len(result))
    return result


async def _store(
    db: Database, destination: bytes, count_text: bytes, *words: bytes, is_union: bool
) -> bytes:
    """Kiwi takes no sets, and reads sources of other instances as absent."""
    if (count := numbers.integer(count_text)) < 1:
        name = db.request.command.name
        raise Rejection(f"ERR at least 1 input key is needed for '{name}' command")
    if count > len(words):
        raise Rejection(SYNTAX)
    await db.lock(Mode.EXCLUSIVE)
    keys = words[:count]
    sizes = await together(_size_and_kind(db, key) for key in keys)
    weights, merge = _parse_store(count, words[count:])
    sources = [
        _Source(key, weight, *size) for key, weight, size in zip(keys, weights, sizes, strict=True)
    ]
    # From the smallest, as in Redis, since the order of a sum shows in its last digits.
    sources.sort(key=lambda source: source.size)
    result = await _union(db, sources if is_union else sources[:1], merge)
    for source in () if is_union else sources[1:]:
        common = await _scores_among(db, source.key, source.is_set, list(result))
        result = {one: _number(merge(result[one], common[one] * source.weight)) for one in common}
    for score in result.values():
        _finite(score)
    if result and any(one.key == destination and not one.is_set for one in sources):
        await _rewrite(db, destination, result)
    else:
        await expiry.delete(db, destination)
        await add(db, destination, result)
    return resp.integer(len(result))


async def _rewrite(db: Database, key: bytes, scores: Scores) -> None:
    """In place, so that a kill does not take a source away."""
    old = await scores_of(db, key, is_set=False)
    await keep_for_good(db, key, was_there=bool(old))
    await _replace_scores(db, key, old, scores)
    await write_all(db, b"ZREM", key, singly(old.keys() - scores.keys()))
    db.context.watches.touch([key])


zunionstore = partial(_store, is_union=True)
zinterstore = partial(_store, is_union=False)
