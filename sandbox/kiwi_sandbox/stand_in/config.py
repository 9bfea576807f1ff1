"""Reads a config file as Kiwi does, so that a file that misleads Kiwi misleads the stand-in too."""

import re
from dataclasses import dataclass
from pathlib import Path

from kiwi_model.settings import USER_SETTINGS
from kiwi_sandbox.stand_in import StartError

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
