"""Serves connections on one thread, so each command is atomic with no locks."""

import asyncio
import logging
import signal
from contextlib import closing, suppress

import hiredis

from kiwi_sandbox.stand_in import resp
from kiwi_sandbox.stand_in.commands import execute
from kiwi_sandbox.stand_in.commands.table import Cursors, Session
from kiwi_sandbox.stand_in.config import Config
from kiwi_sandbox.stand_in.storage import Storage

BACKLOG = 1024
READ_BYTES = 1 << 16


async def serve(config: Config, storage: Storage) -> None:
    """Until SIGINT. Like Kiwi, it leaves SIGTERM unhandled."""
    interrupted = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupted.set)
    cursors = Cursors()

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        session, requests = Session(config, storage, cursors), resp.Requests()
        with closing(writer), suppress(OSError, hiredis.ProtocolError, asyncio.CancelledError):
            while data := await reader.read(READ_BYTES):
                for request in requests.feed(data):
                    reply = execute(session, request)
                    writer.write(resp.encode(reply, session.protocol))
                    await writer.drain()

    try:
        await asyncio.start_server(converse, config.binding, config.port, backlog=BACKLOG)
    except OSError as error:
        # Kiwi too stays alive with no listener, and whoever starts it has to cope with that.
        logging.error("cannot listen on %s:%d: %s", config.binding, config.port, error)
    await interrupted.wait()
