"""Decides what becomes of a request as it arrives: a reply at once, a place in a transaction, or a
job, which the next requests of a pipeline may join."""

from kiwi_sidecar.router.commands.table import BY_SPELLING
from kiwi_sidecar.router.errors import QUOTED_BYTES, Rejection, quote, wrong_arity
from kiwi_sidecar.router.execution import count
from kiwi_sidecar.router.execution.request import Command, Request, has_arity
from kiwi_sidecar.router.execution.session import Session, Transaction
from kiwi_sidecar.router.execution.statistics import UNKNOWN

LONGEST_KEY_BYTES = 2 << 20  # Kiwi could not list a much longer one
_QUEUED = b"+QUEUED\r\n"
_OPEN_TO_STRANGERS = frozenset({"auth", "hello", "ping", "quit", "reset"})
_NEVER_QUEUED = frozenset({"exec", "discard", "quit", "reset"})
_NOT_IN_TRANSACTIONS = frozenset({"multi", "watch"})
_DELETIONS = frozenset({"del", "unlink"})
_ALLOWED_WHEN_FULL = _DELETIONS | {
    *("flushall", "flushdb", "getdel", "expire", "pexpire", "expireat", "pexpireat"),
    *("hdel", "lpop", "rpop", "ltrim", "lrem", "srem", "spop", "vrem"),
    *("zrem", "zpopmin", "zpopmax", "zremrangebyrank", "zremrangebyscore", "zremrangebylex"),
}
_DISK_FULL = "OOM the volume is full, so only reads and deletions are accepted; nothing was changed"


def admit(session: Session, words: list[bytes], size: int) -> Request | bytes:
    """A request that needs a job, or else the reply."""
    command = BY_SPELLING.get(words[0]) or BY_SPELLING.get(words[0].lower())
    transaction = session.transaction
    try:
        request = _checked(session, command, words, size)
        if transaction and request.command.name not in _NEVER_QUEUED:
            _queue(session, transaction, request)
            return _QUEUED
    except Rejection as rejection:
        session.context.statistics.count(command.name if command else UNKNOWN, 0, rejection.reply)
        if command and command.name == "exec":
            session.transaction = None
            session.unwatch()
            cause = rejection.reply[1:].removeprefix(b"ERR ")
            return b"-EXECABORT Transaction discarded because of: " + cause
        if transaction:
            transaction.abort()
        return rejection.reply
    if request.command.answer is None:
        return request
    try:
        reply = request.command.answer(session, *words[1:])
    except Rejection as rejection:
        reply = rejection.reply
    count(session, request, reply)
    return reply


def follower(session: Session, words: list[bytes], size: int) -> Request | None:
    """For one that may join a pipeline's job. Nothing is done with it, even if it is invalid."""
    try:
        return _checked(session, BY_SPELLING.get(words[0].lower()), words, size)
    except Rejection:
        return None


def _checked(session: Session, command: Command | None, words: list[bytes], size: int) -> Request:
    if command is None:
        raise Rejection(_unknown(words))
    if not has_arity(words, command.arity):
        raise wrong_arity(command.name)
    if command.subcommands and len(words) > 1:
        if (action := words[1][:QUOTED_BYTES].lower()) not in command.subcommands:
            container = command.name.upper().encode()
            raise Rejection(
                b"ERR unknown subcommand '%b'. Try %b HELP." % (quote(words[1]), container)
            )
        if not has_arity(words, command.subcommands[action]):
            raise wrong_arity(f"{command.name}|{action.decode()}")
    if not session.has_logged_in and command.name not in _OPEN_TO_STRANGERS:
        raise Rejection("NOAUTH Authentication required.")
    if command.name in session.context.disabled:
        raise Rejection(f"ERR {command.name.upper()} is disabled on this store")
    is_full = command.is_write and session.context.measurements.is_disk_full
    if is_full and command.name not in _ALLOWED_WHEN_FULL:
        raise Rejection(_DISK_FULL)
    request = Request(command, words, size)
    may_store = size > LONGEST_KEY_BYTES and command.is_write and command.name not in _DELETIONS
    if may_store and any(len(key) > LONGEST_KEY_BYTES for key in request.keys):
        raise Rejection(f"ERR a key may have at most {LONGEST_KEY_BYTES} bytes")
    return request


def _queue(session: Session, transaction: Transaction, request: Request) -> None:
    name = request.command.name
    if name in _NOT_IN_TRANSACTIONS:
        raise Rejection(f"ERR Command '{name}' not allowed inside a transaction")
    if transaction.is_aborted:
        return
    most = session.context.engines.limits.buffered_bytes // 2
    if transaction.held_bytes + request.held_bytes > most:
        raise Rejection(f"ERR a transaction may take at most {most} bytes of memory; split it")
    transaction.requests.append(request)
    transaction.held_bytes += request.held_bytes
    session.context.jobs.count_bytes(request.held_bytes - request.size)


def _unknown(words: list[bytes]) -> bytes:
    quoted = b""
    for word in words[1:]:
        if len(quoted) >= QUOTED_BYTES:
            break
        quoted += b"'%b' " % quote(word)[: QUOTED_BYTES - len(quoted)]
    return b"ERR unknown command '%b', with args beginning with: %b" % (quote(words[0]), quoted)
