"""Kiwi's root and instance manifests.

Kiwi serialises what it parsed and demands the same bytes, so the order of fields matters here.
"""

import hashlib
import json
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self
from uuid import UUID, uuid4

from pydantic import ValidationError

from kiwi_model.topology.model import Frozen
from kiwi_sidecar import durable
from kiwi_sidecar.formats.families import FAMILIES

_WRITER = "kiwi-storage/v2"  # Kiwi accepts no other kind of signature


class ManifestError(Exception):
    """The file is not one that Kiwi would accept."""


class UnknownVersionError(ManifestError):
    """The file is whole, but from a Kiwi whose format we do not know."""


def _compact(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode()


def _digest(fields: dict[str, Any]) -> str:
    return hashlib.sha256(_compact(fields)).hexdigest()


class _Signed(Frozen):
    FILE_NAME: ClassVar[str]

    @property
    def digest(self) -> str:
        return _digest(self.model_dump(mode="json"))

    def encode(self) -> bytes:
        return _compact(self.model_dump(mode="json") | {"digest": self.digest})

    def write(self, directory: Path) -> None:
        durable.replace_file(directory / self.FILE_NAME, self.encode())

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Raises `OSError` or `ManifestError`."""
        path = directory / cls.FILE_NAME
        content = path.read_bytes()
        try:
            fields = json.loads(content)
            digest = fields.pop("digest")
        except (ValueError, KeyError, AttributeError, TypeError):
            raise ManifestError(f"{path} is not a manifest with a digest") from None
        if digest != _digest(fields):
            raise ManifestError(f"{path} does not match its digest")
        try:
            manifest = cls.model_validate(fields)
        except ValidationError as error:
            names = ", ".join(str(problem["loc"][0]) for problem in error.errors())
            raise UnknownVersionError(f"{path} has an unknown form of {names}") from None
        if manifest.encode() != content:
            raise ManifestError(f"{path} has been reformatted")
        return manifest


class FamilyEntry(Frozen):
    stable_id: int
    name: str
    role: str
    comparator_id: str
    key_codec_version: Literal[1] = 1
    value_codec_version: Literal[1] = 1
    snapshot_read_min_version: int
    snapshot_write_version: int = 2


def family_entries() -> tuple[FamilyEntry, ...]:
    return tuple(
        FamilyEntry(
            stable_id=index,
            name=family.name,
            role=family.role,
            comparator_id=family.comparator.kiwi_id,
            snapshot_read_min_version=family.snapshot_read_min_version,
        )
        for index, family in enumerate(FAMILIES)
    )


def slot_mapping_digest(db_instance_num: int) -> str:
    return hashlib.sha256(f"kiwi-slot-mapping/modulo/v1/{db_instance_num}".encode()).hexdigest()


class RootManifest(_Signed):
    FILE_NAME = "__kiwi_root_storage_manifest"

    manifest_version: Literal[2] = 2
    manifest_id: UUID
    storage_schema_version: Literal[2] = 2
    db_instance_num: int
    slot_mapping_version: Literal[1] = 1
    slot_mapping_digest: str
    column_families: tuple[FamilyEntry, ...]
    snapshot_read_min_version: int = 1
    snapshot_read_max_version: int = 2
    snapshot_write_version: int = 2
    migration: dict[str, Any] | None = None
    rollback_floor: int = 1
    features_used: tuple[Literal["vector_set"], ...] = ("vector_set",)
    created_by: str = _WRITER
    last_migrated_by: str = _WRITER

    @classmethod
    def new(cls, db_instance_num: int) -> Self:
        return cls(
            manifest_id=uuid4(),
            db_instance_num=db_instance_num,
            slot_mapping_digest=slot_mapping_digest(db_instance_num),
            column_families=family_entries(),
        )


class InstanceManifest(_Signed):
    FILE_NAME = "__kiwi_storage_manifest"

    manifest_version: Literal[2] = 2
    instance_id: int
    instance_uuid: UUID
    root_manifest_id: UUID
    root_manifest_digest: str
    storage_incarnation: int
    next_generation: int = 1

    @classmethod
    def new(cls, root: RootManifest, instance_id: int) -> Self:
        return cls(
            instance_id=instance_id,
            instance_uuid=uuid4(),
            root_manifest_id=root.manifest_id,
            root_manifest_digest=root.digest,
            storage_incarnation=1 + secrets.randbelow(2**64 - 1),
        )


def write_manifests(root: Path, kept: Sequence[Mapping[str, Any]]) -> list[InstanceManifest]:
    """New ones for a data root, except for the fields that each instance keeps.

    Durable on return. The root's comes last, so Kiwi refuses an unfinished directory.
    """
    top, written = RootManifest.new(len(kept)), []
    for index, fields in enumerate(kept):
        written.append(InstanceManifest.new(top, index).model_copy(update=fields))
        written[-1].write(root / str(index))
    top.write(root)
    return written
