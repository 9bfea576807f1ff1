"""Passes one client's bytes through OpenSSL.

asyncio's own TLS transport would hide connections during their handshake, and replies that a client
has not read. The router's limits must count both.
"""

import asyncio
import ssl
from collections.abc import Iterable
from contextlib import suppress

_HANDSHAKE_RECORD = 0x16
_RECORD_BYTES = 16_384
_PIECE_BYTES = 4 * _RECORD_BYTES  # OpenSSL's buffer never shrinks, so it is given no more at once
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
        incoming, pieces = self._incoming, []
        incoming.write(data)
        try:
            if not self._is_open:
                self._tls.do_handshake()
                self._is_open = True
            while incoming.pending and not self.has_ended:
                pieces.append(piece := self._tls.read(_RECORD_BYTES))
                self.has_ended = not piece
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError:
            self._is_open = False
            return None
        finally:
            if self._outgoing.pending:
                self._transport.write(self._outgoing.read())
        return b"".join(pieces)

    def write(self, data: bytes | memoryview) -> None:
        if len(data) > _PIECE_BYTES:
            for start in range(0, len(data), _PIECE_BYTES):
                self.write(memoryview(data)[start : start + _PIECE_BYTES])
        elif self._is_open and data:
            self._tls.write(data)
            self._transport.write(self._outgoing.read())

    def writelines(self, replies: Iterable[bytes]) -> None:
        self.write(b"".join(replies))

    def end(self) -> None:
        """Tells the client that nothing was cut off."""
        if self._is_open:
            self._is_open = False
            with suppress(ssl.SSLError):  # it would wait for the client to say the same
                self._tls.unwrap()
            self._transport.write(self._outgoing.read())
