"""Exchanges raw bytes with an engine, since a client library hides a reply's exact form."""

import socket

import hiredis


def exchange(address, requests):
    """One reply for each request: bytes as they are, or a command of Latin-1 words."""
    replies, reader = [], hiredis.Reader(notEnoughData=...)
    with socket.create_connection(address, timeout=60) as connection:
        for request in requests:
            if not isinstance(request, bytes):
                request = hiredis.pack_command(tuple(str(one).encode("latin-1") for one in request))
            connection.sendall(request)
            reply = b""
            while reader.gets() is ...:
                received = connection.recv(1 << 16)
                assert received, f"the engine closed the connection after {request}"
                reader.feed(received)
                reply += received
            replies.append(reply.decode("latin-1"))
    return replies
