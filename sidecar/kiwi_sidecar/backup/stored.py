"""The stored format of a backup: see `docs/backups.md`. Later releases must go on reading it."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, NonNegativeInt, ValidationError, model_validator

from kiwi_model.backup.summary import BackupSummary
from kiwi_model.reasons import BackupReason
from kiwi_model.refusal import Refusal, first_problem
from kiwi_model.state import StoreState
from kiwi_model.topology.model import Frozen
from kiwi_sidecar.backup.storage import errors
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest, RootManifest

FORMAT_VERSION: Literal[1] = 1
PIECE_BYTES = 16 << 20

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
_DATABASE_FILE = re.compile(
    rf"[0-9]{{1,20}}\.(sst|log)|MANIFEST-[0-9]{{1,20}}|CURRENT|{InstanceManifest.FILE_NAME}"
)


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def spans_of(size: int) -> Iterator[tuple[int, int]]:
    """The offset and the size of each piece."""
    return ((offset, min(PIECE_BYTES, size - offset)) for offset in range(0, size, PIECE_BYTES))


class Piece(NamedTuple):
    digest: str
    offset: int
    size: int


class StoredFile(Frozen):
    path: str
    size: NonNegativeInt
    digests: tuple[Digest, ...]
    mark: Digest | None = None  # of a table: see `formats.tables.mark_of`

    @model_validator(mode="after")
    def _is_covered(self) -> Self:
        if len(self.digests) != -(-self.size // PIECE_BYTES):
            raise ValueError("its pieces do not add up to its size")
        return self

    @property
    def pieces(self) -> list[Piece]:
        spans = zip(self.digests, spans_of(self.size), strict=True)
        return [Piece(digest, *span) for digest, span in spans]


class Index(Frozen):
    """All that a restore writes. It is stored as pieces, so a listing need not read it."""

    state: StoreState
    files: tuple[StoredFile, ...]

    @classmethod
    def decode(cls, content: bytes, shown_as: str) -> Self:
        try:
            index = cls.model_validate_json(content)
        except ValidationError as error:
            problem = error.errors()[0]
            if problem["type"] == "string_pattern_mismatch" and problem["loc"][0] == "state":
                raise _unsafe(shown_as, problem["input"]) from None
            raise _unknown(shown_as, first_problem(error, "its content")) from None
        index._check_paths(shown_as)
        return index

    def _check_paths(self, shown_as: str) -> None:
        """The state's own paths have a fixed form, so no file can lie outside the volume."""
        state, seen = self.state, set()
        databases = {*(one.path for one in state.layout.instances), *state.hidden}
        databases.update(state.superseded)
        manifests = {f"{root}/{RootManifest.FILE_NAME}" for root in state.layout.data_roots}
        for file in self.files:
            directory, _, name = file.path.rpartition("/")
            is_ours = directory in databases and _DATABASE_FILE.fullmatch(name)
            if file.path in seen or not (is_ours or file.path in manifests):
                raise _unsafe(shown_as, file.path)
            seen.add(file.path)


class Entry(Frozen):
    """A line of JSON, and a line with its SHA-256. Every later format keeps that frame."""

    format_version: Literal[1] = FORMAT_VERSION
    summary: BackupSummary
    index: StoredFile

    def encode(self) -> bytes:
        line = self.model_dump_json().encode()
        return b"%b\n%b\n" % (line, digest_of(line).encode())

    @classmethod
    def decode(cls, content: bytes, url: str) -> Self:
        line, _, digest = content.partition(b"\n")
        if digest != f"{digest_of(line)}\n".encode():
            raise errors.damaged(url, "that it does not match its checksum")
        try:
            return cls.model_validate_json(line)
        except ValidationError as error:
            found = first_problem(error, "its content")
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            if (version := json.loads(line)["format_version"]) != FORMAT_VERSION:
                found = f"format {version!r:.20}"
        raise _unknown(url, found)


def _unknown(shown_as: str, found: str) -> Refusal:
    return Refusal(
        BackupReason.FORMAT_UNKNOWN,
        expected=f"backup format {FORMAT_VERSION} in {shown_as}",
        found=found[:200],
        next_step="Use the newer release that wrote it.",
    )


def _unsafe(shown_as: str, path: object) -> Refusal:
    return Refusal(
        BackupReason.PATH_UNSAFE,
        expected=f"{shown_as} to name only a store's own files, each once",
        found=f"the path {path!r:.200}",
        next_step="No backup is written that way. Find out who changed it, and choose another.",
    )
