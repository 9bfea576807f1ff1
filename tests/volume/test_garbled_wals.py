"""Garbage that looks like a recycled WAL's header, which RocksDB's recovery reads for ever."""

import pytest

from kiwi_model.refusal import Refusal
from kiwi_sandbox.readback import differences, read_server
from kiwi_sidecar.maintenance.accept import accept
from tests.support.engines import serve
from tests.support.fixtures import read_expected, unpack
from tests.support.volumes import assert_holds, data_dir, fingerprint, kiwi_store, kiwi_store_json
from tests.volume import harm
from tests.volume.harm import pass_gate, refusal_of

BLOCK = 32768


def header(kind):
    return b"junk\3\0" + bytes([kind])


def garble(wal, kind=5, *, behind=None):
    if behind:
        harm.append(wal, behind * (-wal.stat().st_size % BLOCK))
    harm.append(wal, header(kind) + b"x" * 40)


def test_the_gate_refuses_just_the_kinds_on_which_kiwi_was_seen_to_hang(volume):
    wal, refused = harm.wal(volume, -1), []
    whole = wal.read_bytes()
    for kind in (*range(14), *range(128, 134), 255):
        wal.write_bytes(whole + header(kind))
        try:
            pass_gate(volume)
        except Refusal as refusal:
            refused.append((kind, refusal.reason))
    assert refused == [(kind, "WalGarbled") for kind in (5, 6, 7, 8, 11, 131)]


@pytest.mark.parametrize("behind", [None, b"\0", b"\1"], ids=["at once", "zeros", "garbage"])
def test_accept_drops_the_garbage_and_nothing_else(volume, lived_in, behind):
    garble(harm.wal(volume, -1), behind=behind)
    assert refusal_of(pass_gate, volume, serving=True).reason == "WalGarbled"
    assert [loss.reason for loss in accept(volume)] == ["WalGarbled"]
    assert_holds(volume, lived_in.expected)


def test_the_engine_starts_on_garbage_that_recovery_never_reaches(volume, lived_in):
    harm.append(harm.wal(volume, -1), header(1) + b"xxx" + header(5))
    assert pass_gate(volume) == ()
    with serve(data_dir(volume)) as address:
        assert differences(lived_in.expected, read_server(address)) == []


def test_a_hole_that_a_power_cut_could_leave_hangs_neither_the_engine_nor_a_reader(volume):
    harm.forget_unflushed(volume)
    wal = harm.wal(volume, -1)
    whole = wal.read_bytes()
    garble(wal)
    harm.append(wal, bytes(-wal.stat().st_size % BLOCK) + whole)
    assert refusal_of(pass_gate, volume).reason == "WalGarbled"
    assert kiwi_store_json("audit", volume, status=3, timeout=60)["reason"] == "WalGarbled"


def test_adoption_cuts_the_garbage_from_its_own_copy(tmp_path):
    fixture = unpack("kiwi-1-killed", tmp_path)
    garble(max((fixture / "data/0").glob("*.log")))
    before = fingerprint(fixture)
    kiwi_store("adopt", tmp_path / "volume", "--from", fixture / "data", timeout=60)
    assert_holds(tmp_path / "volume", read_expected(fixture / "expected.jsonl"))
    assert fingerprint(fixture) == before
