"""What Kiwi reads and checks before it opens any RocksDB: its config file and its data directory.

A file that misleads Kiwi misleads the stand-in too. Like Kiwi, the checks do not notice keys in
the wrong instance, or files swapped between instances.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from kiwi_model.settings import USER_SETTINGS
from kiwi_sandbox.stand_in import StartError
from kiwi_sidecar.formats import kiwi_manifests
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest, ManifestError, RootManifest

_MANAGED_FORMS = {
    "data-dir": r".+",
    **dict.fromkeys(("port", "db-instance-num", "rocksdb-num-levels"), r"\+?[0-9]{1,19}"),
}
_RAFT_KEY = re.compile(
    r"(raft|cluster)-(node-id|addr|resp-addr|data-dir"
    r"|(heartbeat-interval|election-timeout-(min|max))(-ms)?)"
    r"|raft-use-memory-log-store|vector-cluster-enabled"
)
# These decide when WALs and tables come and go, which is what a reshard has to keep up with.
_FAMILY_OPTIONS = ("write_buffer_size", "level0_file_num_compaction_trigger")


@dataclass(frozen=True)
class Config:
    binding: str
    port: int
    data_dir: Path
    db_instance_num: int
    password: bytes | None
    vector_max_k: int
    family_options: dict[str, str]


def read_config(path: Path | None) -> Config:
    settings = _parse(_text_of(path)) if path else {}
    for key, value in settings.items():
        if _RAFT_KEY.fullmatch(key):
            raise StartError(f"{key} is a Raft setting, and the stand-in has no Raft; remove it")
        if not _is_valid(key, value):
            raise StartError(f"{key} cannot be {value!r}")
    port = int(settings.get("port", 7379))
    if not 1024 <= port <= 65535:
        raise StartError(f"port must be from 1024 to 65535, not {port}")
    password = settings.get("requirepass")
    return Config(
        binding=settings.get("binding", "127.0.0.1"),
        port=port,
        data_dir=Path(settings.get("data-dir", "kiwi_data/db")),
        db_instance_num=int(settings.get("db-instance-num", 3)),
        password=None if password is None else password.encode(),
        vector_max_k=int(settings.get("vector-max-k", 1000)),
        family_options={
            option: settings[key]
            for option in _FAMILY_OPTIONS
            if (key := "rocksdb-" + option.replace("_", "-")) in settings
        },
    )


def _is_valid(key: str, value: str) -> bool:
    """True for an unknown key: Kiwi passes over it in silence."""
    if key in USER_SETTINGS:
        return USER_SETTINGS[key].accepts(value)
    return key not in _MANAGED_FORMS or bool(re.fullmatch(_MANAGED_FORMS[key], value))


def _text_of(path: Path) -> str:
    try:
        return path.read_bytes().decode()
    except (OSError, UnicodeDecodeError) as error:
        raise StartError(f"cannot read the config file {path}: {error}") from None


def _parse(text: str) -> dict[str, str]:
    settings = {}
    for number, whole_line in enumerate(text.split("\n"), start=1):
        if line := whole_line.partition("#")[0].strip():
            key, separator, value = line.partition("=" if "=" in line else " ")
            if not separator:  # the line is not quoted, since it may hold the password
                raise StartError(f"config line {number} is neither `key value` nor `key=value`")
            settings[key.strip()] = value.strip()
    return settings


@dataclass(frozen=True)
class Layout:
    instances: list[InstanceManifest]
    was_upgraded: bool = False


def storage_refusal(root: Path, count: int, cause: object) -> StartError:
    return StartError(
        f"storage compatibility refusal: current=db-instance-num {count}; on_disk={root}; "
        f"action=correct the config or restore the directory; cause={cause}"
    )


def check_layout(root: Path, count: int) -> Layout | None:
    """None for an absent or empty directory, which Kiwi silently makes a new database."""
    try:
        if root.name in ("", ".."):
            raise ManifestError("data-dir has no last component")
        marker = root.with_name(f".{root.name}.snapshot-install-in-progress.json")
        if marker.exists():
            raise ManifestError(f"{marker} marks an unfinished Raft snapshot install")
        names = {entry.name for entry in root.iterdir()} if root.exists() else set()
        return _check_used(root, count, names) if names else None
    except (OSError, ManifestError) as error:
        raise storage_refusal(root, count, error) from None


def _check_used(root: Path, count: int, names: set[str]) -> Layout:
    allowed = {str(index) for index in range(count)}
    if names == allowed:
        raise ManifestError(
            "it has no root manifest, and the stand-in cannot upgrade a legacy directory; "
            "adopt it with kiwi-store, or start real Kiwi on it once"
        )
    manifest = RootManifest.read(root)
    if manifest.db_instance_num != count:
        raise ManifestError(f"the root manifest has db_instance_num {manifest.db_instance_num}")
    if (
        manifest.slot_mapping_digest != kiwi_manifests.slot_mapping_digest(count)
        or manifest.column_families != kiwi_manifests.family_entries()
    ):
        raise ManifestError("the root manifest has another slot mapping or other column families")
    allowed |= {RootManifest.FILE_NAME, f"{RootManifest.FILE_NAME}.tmp"}
    if migration := manifest.migration:
        if migration["phase"] != "rollback_window_closed":
            raise ManifestError(f"Kiwi's upgrade of it stopped in phase {migration['phase']}")
        allowed |= {migration["shadow_name"], migration["backup_name"]}
    if foreign := names - allowed:
        raise ManifestError(f"it has the unexpected entry {min(foreign)!r}")
    instances = [_check_instance(root / str(index), manifest) for index in range(count)]
    return Layout(instances, was_upgraded=bool(migration))


def _check_instance(directory: Path, root: RootManifest) -> InstanceManifest:
    if directory.is_symlink():
        raise ManifestError(f"{directory} is a symbolic link")
    manifest = InstanceManifest.read(directory)
    binding = (str(manifest.instance_id), manifest.root_manifest_id, manifest.root_manifest_digest)
    if binding != (directory.name, root.manifest_id, root.digest):
        raise ManifestError(f"the manifest in {directory} belongs to another instance or root")
    if not (manifest.storage_incarnation and manifest.next_generation):
        raise ManifestError(f"the manifest in {directory} has a zero incarnation or generation")
    if not (directory / "CURRENT").is_file():
        raise ManifestError(f"{directory} has no CURRENT")
    return manifest
