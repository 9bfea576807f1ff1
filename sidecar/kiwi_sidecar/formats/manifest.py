"""Reads a database's MANIFEST without opening the database, so it is quick and changes nothing."""

import re
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from kiwi_sidecar.formats import RocksError, log
from kiwi_sidecar.formats.files import append_record, records_backward

_IGNORABLE_TAG = 1 << 13
_END_OF_TABLE_FIELDS = 1
_ESSENTIAL_TABLE_FIELD = 1 << 6


class UnknownFormatError(RocksError):
    """The MANIFEST is whole, but uses a feature that Kiwi does not."""


class _Tag:
    COMPARATOR = 1
    LOG_NUMBER = 2
    NEXT_FILE_NUMBER = 3
    LAST_SEQUENCE = 4
    COMPACT_CURSOR = 5
    DELETED_TABLE = 6
    PREVIOUS_LOG_NUMBER = 9
    MIN_LOG_NUMBER_TO_KEEP = 10
    NEW_TABLE = 103
    FAMILY = 200
    FAMILY_ADD = 201
    FAMILY_DROP = 202
    MAX_FAMILY = 203
    IN_ATOMIC_GROUP = 300
    DATABASE_ID = _IGNORABLE_TAG + 1


_NUMBER_TAGS = {
    _Tag.LOG_NUMBER,
    _Tag.NEXT_FILE_NUMBER,
    _Tag.LAST_SEQUENCE,
    _Tag.PREVIOUS_LOG_NUMBER,
    _Tag.MIN_LOG_NUMBER_TO_KEEP,
    _Tag.FAMILY,
    _Tag.MAX_FAMILY,
    _Tag.IN_ATOMIC_GROUP,
}


@dataclass(frozen=True)
class Table:
    number: int
    size: int
    level: int
    smallest_key: bytes
    largest_key: bytes

    @property
    def file_name(self) -> str:
        return f"{self.number:06}.sst"


@dataclass
class FamilyState:
    name: str
    comparator: str = ""
    log_number: int = 0  # the family's rows in earlier WALs are all in its tables
    tables: dict[int, Table] = field(default_factory=dict)


@dataclass
class DatabaseState:
    file_name: str
    content: bytes  # the file as it was read
    database_id: str = ""
    last_sequence: int = 0
    next_file_number: int = 0
    min_log_number_to_keep: int = 0
    # The oldest WAL that is needed begins no later than the write after this one.
    sequence_before_wals: int = 0
    whole_size: int = 0  # of `content`, less an unfinished last edit
    families: dict[int, FamilyState] = field(default_factory=lambda: {0: FamilyState("default")})

    @property
    def tables(self) -> list[Table]:
        return [table for family in self.families.values() for table in family.tables.values()]

    @property
    def first_needed_log(self) -> int:
        unflushed = min(family.log_number for family in self.families.values())
        return max(self.min_log_number_to_keep, unflushed)


class _Fields:
    """Raises `IndexError` past the end. The gate's time is mostly spent here."""

    def __init__(self, record: bytes) -> None:
        self._record, self._position = record, 0

    def remain(self) -> bool:
        return self._position < len(self._record)

    def number(self) -> int:
        record, position = self._record, self._position
        number = shift = 0
        while (byte := record[position]) & 0x80:
            number |= (byte & 0x7F) << shift
            position, shift = position + 1, shift + 7
        self._position = position + 1
        return number | byte << shift

    def string(self) -> bytes:
        size = self.number()
        start, self._position = self._position, self._position + size
        if self._position > len(self._record):
            raise IndexError(self._position)
        return self._record[start : self._position]


@dataclass
class _Edit:
    numbers: dict[int, int] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)
    drops_family: bool = False
    deleted: list[int] = field(default_factory=list)
    added: list[Table] = field(default_factory=list)


def current_manifest(directory: Path) -> Path:
    name = (directory / "CURRENT").read_bytes()
    if not re.fullmatch(rb"MANIFEST-\d+\n", name):
        raise RocksError(f"{directory / 'CURRENT'} names no MANIFEST")
    return directory / name.decode().rstrip()


def read_manifest(directory: Path) -> DatabaseState:
    """Like RocksDB, passes over an unfinished last edit. Raises `OSError` or `RocksError`."""
    path = current_manifest(directory)
    state = DatabaseState(file_name=path.name, content=path.read_bytes())
    try:
        _replay(state)
    except RocksError as error:
        raise type(error)(f"{path}: {error}") from None
    return state


def read_last_sequence(directory: Path) -> int:
    """That of `read_manifest`, in a time that does not grow with the database's history."""
    with closing(records_backward(current_manifest(directory))) as records:
        for record in records:
            numbers = _decode(record).numbers
            if _Tag.LAST_SEQUENCE in numbers and _Tag.IN_ATOMIC_GROUP not in numbers:
                return numbers[_Tag.LAST_SEQUENCE]
            break
    return read_manifest(directory).last_sequence


def with_database_id(state: DatabaseState, database_id: str) -> bytes:
    """A MANIFEST that gives the database another identity."""
    name = database_id.encode()
    return _with_edits(state, [_varints(_Tag.DATABASE_ID, len(name)) + name])


def without_tables(state: DatabaseState, numbers: Collection[int]) -> bytes:
    """A MANIFEST in which these tables have been deleted."""
    edits = [
        _varints(_Tag.FAMILY, family_id, _Tag.DELETED_TABLE, table.level, table.number)
        for family_id, family in state.families.items()
        for table in family.tables.values()
        if table.number in numbers
    ]
    return _with_edits(state, edits)


def _with_edits(state: DatabaseState, edits: list[bytes]) -> bytes:
    content = bytearray(state.content[: state.whole_size])
    for edit in edits:
        append_record(content, edit)
    return bytes(content)


def _varints(*numbers: int) -> bytes:
    encoded = bytearray()
    for number in numbers:
        while number > 0x7F:
            encoded.append(number & 0x7F | 0x80)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)


def _replay(state: DatabaseState) -> None:
    group: list[_Edit] = []
    oldest_logs = None
    for record, end in _records(state.content):
        group.append(last := _decode(record))
        if last.numbers.get(_Tag.IN_ATOMIC_GROUP):
            continue
        for edit in group:
            _apply(edit, state)
        group.clear()
        state.whole_size = end
        if _Tag.LAST_SEQUENCE in last.numbers:
            unflushed = min([family.log_number for family in state.families.values()])
            if oldest_logs != (unflushed, state.min_log_number_to_keep):
                oldest_logs = (unflushed, state.min_log_number_to_keep)
                state.sequence_before_wals = state.last_sequence
    if not state.next_file_number:
        raise RocksError("it describes no database")


def _records(content: bytes) -> Iterator[tuple[bytes, int]]:
    position, payload = 0, bytearray()
    while True:
        after, size, damaged = log.next_record(content, position, 0, payload, 0)
        # A power cut can leave zeros in place of the last edit, and RocksDB passes over them.
        if damaged and content[position:].strip(b"\0"):
            raise RocksError(f"the record at byte {position} is damaged")
        if after == position:
            return
        yield bytes(payload[:size]), after
        position = after


def _decode(record: bytes) -> _Edit:
    edit, fields = _Edit(), _Fields(record)
    try:
        while fields.remain():
            _decode_field(fields, edit)
    except IndexError:
        raise RocksError("an edit is cut short") from None
    return edit


def _decode_field(fields: _Fields, edit: _Edit) -> None:
    match tag := fields.number():
        case _ if tag in _NUMBER_TAGS:
            edit.numbers[tag] = fields.number()
        case _Tag.NEW_TABLE:
            edit.added.append(_decode_table(fields))
        case _Tag.DELETED_TABLE:
            fields.number()  # the level
            edit.deleted.append(fields.number())
        case _Tag.COMPARATOR | _Tag.FAMILY_ADD | _Tag.DATABASE_ID:
            edit.names[tag] = fields.string().decode(errors="replace")
        case _Tag.FAMILY_DROP:
            edit.drops_family = True
        case _Tag.COMPACT_CURSOR:
            fields.number()
            fields.string()
        case _ if tag & _IGNORABLE_TAG:
            fields.string()
        case _:
            raise UnknownFormatError(f"an edit has the unknown tag {tag}")


def _decode_table(fields: _Fields) -> Table:
    level, number, size = fields.number(), fields.number(), fields.number()
    smallest, largest = fields.string()[:-8], fields.string()[:-8]  # less sequence and kind
    fields.number()  # the smallest and largest sequence
    fields.number()
    while (tag := fields.number()) != _END_OF_TABLE_FIELDS:
        if tag & _ESSENTIAL_TABLE_FIELD:
            raise UnknownFormatError(f"table {number} has the unknown field {tag}")
        fields.string()
    return Table(number, size, level, smallest, largest)


def _apply(edit: _Edit, state: DatabaseState) -> None:
    numbers, names = edit.numbers, edit.names
    state.database_id = names.get(_Tag.DATABASE_ID, state.database_id)
    state.last_sequence = max(state.last_sequence, numbers.get(_Tag.LAST_SEQUENCE, 0))
    state.next_file_number = numbers.get(_Tag.NEXT_FILE_NUMBER, state.next_file_number)
    state.min_log_number_to_keep = max(
        state.min_log_number_to_keep, numbers.get(_Tag.MIN_LOG_NUMBER_TO_KEEP, 0)
    )
    family_id = numbers.get(_Tag.FAMILY, 0)
    if _Tag.FAMILY_ADD in names:
        state.families[family_id] = FamilyState(names[_Tag.FAMILY_ADD])
    if family_id not in state.families:
        raise RocksError(f"an edit names column family {family_id}, which does not exist")
    family = state.families[family_id]
    family.comparator = names.get(_Tag.COMPARATOR, family.comparator)
    family.log_number = max(family.log_number, numbers.get(_Tag.LOG_NUMBER, 0))
    for number in edit.deleted:
        family.tables.pop(number, None)
    family.tables.update((table.number, table) for table in edit.added)
    if edit.drops_family:
        del state.families[family_id]
