"""The bytes on disk, against the manual's tables and an independent CRC."""

import struct
import zlib

import pytest
from fastcrc import crc32

from kiwi_metadata import (
    Address,
    DamagedError,
    Kind,
    MetaBlock,
    Record,
    RecordCodec,
    TransactionLog,
    UnknownFormatError,
    UsageError,
)
from tests.metadata.policies import files_in, opened, stored

NONE = b"\xff" * 16
FIRST = "value.0000000000000000.chain"


def at(offset):
    return struct.pack("<QQ", 0, offset)


def record(flags, previous, number, payload, version=b"\1\0", sector=4096):
    padding = bytes(-(42 + len(payload)) % sector)
    header = b"KVMR" + version + struct.pack("<HIH", flags, len(payload), len(padding))
    header += previous + struct.pack("<Q", number)
    return header + struct.pack("<I", crc32.iscsi(header + payload + padding)) + payload + padding


def block(highest, committed, prepared, opaque=b"", version=b"\1\0", flags=1, padding=0):
    covered = b"KVMB" + version + struct.pack("<HHH", flags, 48 + len(opaque), padding)
    covered += highest + at(0) + struct.pack("<QQ", committed, prepared) + opaque + bytes(padding)
    return covered + struct.pack("<I", crc32.iscsi(covered))


def test_a_write_and_a_commit_have_the_documented_bytes(tmp_path):
    with opened(tmp_path) as value:
        value.set_opaque(b"opaque")
        value.write(b"one", persist=True)
        value.prepare(9, b"two")
        value.confirm_committed(9)
    expected = [
        record(0x3, NONE, 1, b"one"),
        record(0x7, at(0), 0, block(at(0), 0, 0, b"opaque")),
        record(0xB, at(0), 2, b"two"),
        record(0x7, at(8192), 0, block(at(8192), 0, 9, b"opaque")),
        record(0x3, at(0), 2, b"two"),
        record(0x7, at(16384), 0, block(at(16384), 9, 9, b"opaque")),
    ]
    assert files_in(tmp_path) == {FIRST: b"".join(expected), "value.lock": b""}


def test_a_managed_block_is_a_length_and_the_block_in_a_chain_of_its_own(tmp_path):
    with opened(tmp_path, "managed") as value:
        value.write(b"one", persist=True)
    expected = record(0x3, NONE, 1, struct.pack("<I", 64) + block(at(0), 0, 0))
    assert files_in(tmp_path)["value.meta.0000000000000000.chain"] == expected


def test_a_transaction_log_has_the_documented_payload(tmp_path):
    with TransactionLog(tmp_path) as log, opened(tmp_path, hints=log.hints("value")) as value:
        value.write(b"one", persist=True)
        log.commit({value: b"two"})
    assert stored(tmp_path, name="transactions") == (1, b'{"value": [1, 0, 8192]}')


def test_the_head_is_the_highest_address_and_records_step_by_their_own_lengths(tmp_path):
    first = record(0x3, NONE, 8, b"higher number", sector=1)
    (tmp_path / FIRST).write_bytes(first + record(0x3, at(0), 7, b"higher address", sector=512))
    assert stored(tmp_path, "disabled") == (7, b"higher address")


@pytest.mark.parametrize(
    "unknown",
    [
        record(0x3, at(0), 2, b"", version=b"\2\0"),
        record(0x3, at(0), 2, b"", version=b"\1\1"),
        record(0x3, at(0), 2, b"", version=b"\0\0"),
        b"KVMR\2\0" + bytes(100),
        record(0x13, at(0), 2, b""),
        record(0x2, at(0), 2, b""),
        record(0x7, at(0), 0, block(at(0), 0, 0, version=b"\2\0")),
        record(0x7, at(0), 0, block(at(0), 0, 0, flags=3)),
    ],
    ids=["2.0", "1.1", "0.0", "layout", "new flag", "no CRC", "block 2.0", "block flag"],
)
def test_an_unknown_format_is_refused_and_never_taken_for_a_torn_tail(tmp_path, unknown):
    (tmp_path / FIRST).write_bytes(record(0x3, NONE, 1, b"one") + unknown)
    with pytest.raises(UnknownFormatError):
        opened(tmp_path)


def test_a_block_may_be_padded_but_not_cut_or_altered():
    whole = block(at(512), 3, 4, b"opaque", padding=2)
    assert MetaBlock.decode(whole) == (Address(0, 512), Address(0, 0), 3, 4, b"opaque")
    for index in range(len(whole)):
        flipped = whole[:index] + bytes([whole[index] ^ 1]) + whole[index + 1 :]
        for damaged in (whole[:index], flipped):
            with pytest.raises(DamagedError):
                MetaBlock.decode(damaged)


@pytest.mark.parametrize(
    "chain",
    [
        record(0xB, at(0), 2, b"its own predecessor"),
        record(0xB, at(2**63), 2, b"far beyond the end"),
        record(0x3, at(0), 2, b"a loop"),
        *(
            record(0x3, NONE, 1, b"one") + record(0x7, at(0), 0, block(at(head), 0, 0))
            for head in (4096, 7, 2**64 - 1)
        ),
    ],
    ids=["prepared loop", "far previous", "loop", "head is meta", "head is askew", "far head"],
)
def test_whole_records_with_impossible_addresses_are_damage(tmp_path, chain):
    (tmp_path / FIRST).write_bytes(chain)
    with pytest.raises(DamagedError):
        opened(tmp_path)


def test_a_torn_payload_that_holds_old_records_is_still_only_torn(tmp_path):
    chain = record(0x3, NONE, 1, b"one") + record(0x3, at(0), 2, b"two")
    torn = record(0x3, at(4096), 3, bytes(4096 - 42) + chain + bytes(9000))[:-100]
    (tmp_path / FIRST).write_bytes(chain + torn)
    assert stored(tmp_path, "disabled") == (2, b"two")


def test_a_block_inside_a_torn_payload_is_not_believed(tmp_path):
    chain = record(0x3, NONE, 1, b"one") + record(0x7, at(0), 0, block(at(0), 1, 1))
    inner = record(0x7, at(0), 0, block(at(0), 7, 7))
    torn = record(0x3, at(0), 2, bytes(4096 - 42) + inner + b"lost")[:8192]
    (tmp_path / FIRST).write_bytes(chain + torn)
    with pytest.raises(DamagedError, match="later ones follow"):
        opened(tmp_path)


def test_the_last_version_number_is_not_exceeded(tmp_path):
    (tmp_path / FIRST).write_bytes(record(0x3, NONE, 2**64 - 1, b"last"))
    with opened(tmp_path) as value, pytest.raises(UsageError, match="last version"):
        value.write(b"next")


def test_the_codec_can_be_replaced(tmp_path):
    class Compressing(RecordCodec):
        def encode(self, record, sector_size):
            return super().encode(Record(*record[:3], zlib.compress(record.payload)), sector_size)

        def decode(self, data):
            found = super().decode(data)
            return found and found._replace(payload=zlib.decompress(found.payload))

    with opened(tmp_path, "disabled", codec=Compressing()) as value:
        value.write(bytes(100_000), persist=True)
    assert files_in(tmp_path)[FIRST] == record(Kind.DATA, NONE, 1, zlib.compress(bytes(100_000)))
    assert stored(tmp_path, "disabled", codec=Compressing()) == (1, bytes(100_000))
