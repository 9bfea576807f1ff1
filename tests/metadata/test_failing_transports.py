"""When a meta block cannot be stored, the error says truly whether the change took effect."""

import pytest

from kiwi_metadata import (
    HostedTransport,
    InDoubtError,
    LockedError,
    TooLargeError,
    TransactionLog,
    TransportMeta,
    UsageError,
)
from tests.metadata.policies import opened, stored


class Transport:
    block = failure = None

    def read_block(self):
        return self.block

    def write_block(self, block):
        if self.failure:
            raise self.failure
        self.block = block


def test_a_write_that_its_host_is_too_small_for_is_not_stored(memory_url):
    with opened(memory_url, name="host", size=32) as host:
        meta = TransportMeta(HostedTransport(host))
        with opened(memory_url, meta=meta) as value, pytest.raises(TooLargeError):
            value.write(b"refused", persist=True)
        assert stored(memory_url, meta=meta) == (0, None)


def test_a_write_whose_host_is_closed_is_not_stored(memory_url):
    host = opened(memory_url, name="host")
    with opened(memory_url, meta=TransportMeta(HostedTransport(host))) as value:
        value.write(b"old", persist=True)
        host.close()
        with pytest.raises(UsageError, match="closed"):
            value.write(b"refused", persist=True)
    assert stored(memory_url, "disabled") == (1, b"old")


@pytest.mark.parametrize("kind", [OSError, LockedError, RuntimeError])
def test_a_write_that_cannot_be_taken_back_is_in_doubt_whatever_failed(memory_url, kind):
    transport = Transport()
    meta = TransportMeta(transport)
    with opened(memory_url, meta=meta) as value:
        value.write(b"old", persist=True)
        transport.failure = kind("out of order")
        with pytest.raises(InDoubtError, match="out of order"):
            value.write(b"new", persist=True)
        transport.failure = None
        value.persist()
    assert stored(memory_url, meta=meta) == (1, b"old")


def test_a_decided_transaction_is_never_reported_as_refused(memory_url):
    with TransactionLog(memory_url) as log, opened(memory_url, name="host", size=68) as host:
        meta = TransportMeta(HostedTransport(host))
        with opened(memory_url, meta=meta, hints=log.hints("value")) as value:
            value.set_opaque(b"fits no host, and is first written by the confirmation")
            with pytest.raises(InDoubtError, match="is committed"):
                log.commit({value: b"new"})
        assert stored(memory_url, meta=meta, hints=log.hints("value")) == (1, b"new")
