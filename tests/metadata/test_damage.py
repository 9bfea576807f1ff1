"""Files that were cut, altered or lost after they were durable."""

import pytest

from kiwi_metadata import DamagedError, NoValueError, ScanLimitError, medium_at
from tests.metadata.policies import files_in, opened, stored

COMMITTED = {1: b"first", 2: b"second" * 100, 3: b"third"}
LAST = (3, b"third")


def write_history(medium, policy, ending):
    with opened(medium, policy) as value:
        value.write(COMMITTED[1], persist=True)
        value.write(COMMITTED[2], persist=True)
        if ending == "write":
            value.write(COMMITTED[3], persist=True)
            return
        value.prepare(1, COMMITTED[3])
        value.confirm_committed(1)
        if ending == "prepare":
            value.prepare(2, b"never confirmed")


def outcomes(medium, policy, name, damage):
    """What a reader finds for each damaged form of the last segment."""
    segments = medium.segments(name)
    segments.lock()
    number, size = max(segments.sizes().items())
    whole = segments.read(number, 0, size)
    found = set()
    for damaged in damage(whole):
        segments.create(number, damaged)
        try:
            found.add(stored(medium, policy))
        except DamagedError as error:
            assert "Restore" in str(error) or "Use the release" in str(error)
            found.add("error")
    segments.create(number, whole)
    segments.close()
    return found


def every_cut(whole):
    return (whole[:length] for length in range(len(whole)))


def every_flip_in_the_last_two_records(whole):
    start = whole.rindex(b"KVMR", 0, whole.rindex(b"KVMR"))
    for index in range(start, len(whole)):
        yield whole[:index] + bytes([whole[index] ^ (1 << index % 8)]) + whole[index + 1 :]


@pytest.fixture
def medium(memory_url):
    """The gate's tests do the same to real files."""
    return medium_at(memory_url)


def test_a_cut_at_any_byte_gives_a_whole_committed_version_or_an_error(medium, policy):
    write_history(medium, policy, "prepare")
    found = outcomes(medium, policy, "value", every_cut)
    assert found == ({"error"} if policy == "managed" else {"error", *COMMITTED.items()})


@pytest.mark.parametrize("ending", ["write", "commit", "prepare"])
def test_beside_a_meta_block_no_flipped_byte_loses_a_version_unnoticed(medium, policy, ending):
    write_history(medium, policy, ending)
    found = outcomes(medium, policy, "value", every_flip_in_the_last_two_records)
    assert "error" in found
    if policy == "disabled" and ending != "prepare":
        assert found == {"error", (2, COMMITTED[2])}
    else:
        assert found <= {"error", LAST}


@pytest.mark.parametrize("damage", [every_cut, every_flip_in_the_last_two_records])
def test_damage_to_the_managed_store_never_changes_the_value(medium, damage):
    write_history(medium, "managed", "prepare")
    assert outcomes(medium, "managed", "value.meta", damage) == {"error", LAST}


def test_a_damaged_last_block_loses_no_watermark_even_after_reclaiming(tmp_path):
    with opened(tmp_path) as value:
        for sequence in range(1, 9):
            value.prepare(sequence, b"%d" % sequence)
            value.confirm_committed(sequence)
        value.reclaim()
    (segment,) = tmp_path.glob("*1.chain")
    segment.write_bytes(segment.read_bytes()[:-1] + b"\1")
    with opened(tmp_path) as value:
        assert (value.read(), value.last_committed) == (b"8", 8)


def test_beside_a_meta_block_damage_to_an_old_version_does_not_block_recovery(tmp_path, policy):
    write_history(tmp_path, policy, "write")
    segment = tmp_path / "value.0000000000000000.chain"
    segment.write_bytes(segment.read_bytes().replace(b"secondsecond", b"second?econd"))
    with pytest.raises(DamagedError), opened(tmp_path, policy) as value:
        assert (policy != "disabled", value.version, value.read()) == (True, *LAST)
        value.history()
    if policy != "disabled":
        assert stored(tmp_path, policy) == LAST


@pytest.mark.parametrize("content", [b"", b"KVMR", bytes(4096), b"some other file\n"])
def test_a_ruined_first_record_is_damage_rather_than_no_value(tmp_path, policy, content):
    (tmp_path / "value.0000000000000000.chain").write_bytes(content)
    for options in ({"read_only": True}, {}, {"create": False}):
        with pytest.raises(DamagedError):
            opened(tmp_path, policy, **options)
    assert (tmp_path / "value.0000000000000000.chain").read_bytes() == content


def test_a_block_of_a_deleted_segment_at_the_end_is_only_a_torn_write(tmp_path, policy):
    """Some file systems make a file's new length durable before its new bytes."""
    with opened(tmp_path, policy) as value:
        for number in range(1, 21):
            value.prepare(number, b"%d" % number)
            value.confirm_committed(number)
        deleted = (tmp_path / "value.0000000000000000.chain").read_bytes()
        value.reclaim()
    (segment,) = tmp_path.glob("value.0*.chain")
    whole = segment.read_bytes()
    for start in range(0, len(deleted), 4096):
        segment.write_bytes(whole + deleted[start : start + 4096])
        assert stored(tmp_path, policy) == (20, b"20")
    with opened(tmp_path, policy) as value:
        value.write(b"next", persist=True)
    assert stored(tmp_path, policy) == (21, b"next")


def test_a_managed_block_without_its_chain_is_damage(tmp_path):
    write_history(tmp_path, "managed", "write")
    (tmp_path / "value.0000000000000000.chain").unlink()
    with pytest.raises(DamagedError, match="missing"):
        opened(tmp_path, "managed", create=False)


def test_a_chain_without_its_managed_block_is_scanned(tmp_path):
    write_history(tmp_path, "managed", "prepare")
    (tmp_path / "value.meta.0000000000000000.chain").unlink()
    assert stored(tmp_path, "managed") == LAST


def test_a_first_prepare_that_dangles_is_no_value(tmp_path, policy):
    with opened(tmp_path, policy) as value:
        value.prepare(1, b"never confirmed")
    before = files_in(tmp_path)
    with pytest.raises(NoValueError):
        opened(tmp_path, policy, create=False)
    assert files_in(tmp_path) == before


def test_a_scan_stops_at_64_megabytes(memory_url):
    with opened(memory_url, "disabled", delete_on_close=True) as value:
        for number in range(64):
            value.write(bytes([number]) * (1_000_000 - 490), persist=True)
        assert stored(memory_url, "disabled")[0] == 64
        value.write(bytes(10_000), persist=True)
        with pytest.raises(ScanLimitError):
            stored(memory_url, "disabled")
