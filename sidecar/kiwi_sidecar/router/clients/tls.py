"""Passes one client's bytes through OpenSSL.

asyncio's own TLS transport would hide connections during their handshake, and replies that a client
has not read. The router's limits must count both. They do not count OpenSSL's buffers, which never
shrink, so it is given one record's worth at a time.
"""

import asyncio
import ssl
from collections.abc import Iterable, Iterator
from contextlib import suppress

_HANDSHAKE_RECORD = 0x16
_RECORD_BYTES = 16_384
_NEEDS_TLS = b"-ERR this store accepts only TLS; use a rediss:// URL, or the option --tls\r\n"


class TlsStream:
    def __init__(self, transport: asyncio.Transport, context: ssl.SSLContext) -> None:
        self.has_ended = False  # the client has said so
        self.checks_client = context.verify_mode is ssl.CERT_REQUIRED
        self._transport = transport
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._has_begun = self._is_open = False

    def decrypt(self, data: bytes) -> bytes | None:
        """None if the stream is broken. The client has then been told why."""
        if not self._has_begun and data[0] != _HANDSHAKE_RECORD:
            self._transport.write(_NEEDS_TLS)
            return None
        self._has_begun = True
        try:
            if len(data) <= _RECORD_BYTES:
                return self._decrypt_piece(data)
            return b"".join(self._decrypt_piece(one) for one in _pieces(data) if not self.has_ended)
        except ssl.SSLError:
            self._is_open = False
            return None
        finally:
            if self._outgoing.pending:
                self._transport.write(self._outgoing.read())

    def write(self, data: bytes) -> None:
        if not (self._is_open and data):
            return
        if len(data) <= _RECORD_BYTES:
            self._transport.write(self._encrypt_piece(data))
        else:
            self._transport.writelines(list(map(self._encrypt_piece, _pieces(data))))

    def writelines(self, replies: Iterable[bytes]) -> None:
        self.write(b"".join(replies))

    def end(self) -> None:
        """Tells the client that nothing was cut off."""
        if self._is_open:
            self._is_open = False
            with suppress(ssl.SSLError):  # it would wait for the client to say the same
                self._tls.unwrap()
            self._transport.write(self._outgoing.read())

    def release(self) -> None:
        """Frees OpenSSL's buffers now. The garbage collector cannot see how large they are."""
        self._is_open = False
        del self._tls, self._incoming, self._outgoing

    def _decrypt_piece(self, data: bytes | memoryview) -> bytes:
        self._incoming.write(data)
        plain = b""
        try:
            if not self._is_open:
                self._tls.do_handshake()
                self._is_open = True
            while self._incoming.pending and not self.has_ended:
                plain += (record := self._tls.read(_RECORD_BYTES))
                self.has_ended = not record
        except ssl.SSLWantReadError:  # the rest of a record is still to come
            pass
        return plain

    def _encrypt_piece(self, data: bytes | memoryview) -> bytes:
        self._tls.write(data)
        return self._outgoing.read()


def _pieces(data: bytes) -> Iterator[memoryview]:
    whole = memoryview(data)
    return (whole[start : start + _RECORD_BYTES] for start in range(0, len(data), _RECORD_BYTES))
