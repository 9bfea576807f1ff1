"""Kiwi's config file: which settings a user may give, and text that Kiwi reads as it was meant.

Kiwi passes over a key that it does not know, ends a line at any `#`, trims each value and has no
quoting. A misread `requirepass` leaves the store open and a misread `data-dir` serves an empty one.
"""

import difflib
import os
import re
import unicodedata
from collections.abc import Callable, Mapping
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from kiwi_model.reasons import SettingReason
from kiwi_model.refusal import Refusal

MAX_PASSWORD_BYTES = 512
DEFAULT_CACHE = "1GB"  # Kiwi's own `memory`
_MAX_INT32 = 2**31 - 1
_MAX_INT64 = 2**63 - 1
_MAX_QUOTED = 80
_SHORTEST_PERIOD_SECONDS = 3600
_MEMORY = re.compile(r"([0-9]{1,19}) ?([KMGT]?)B?", re.IGNORECASE | re.ASCII)


class Setting(NamedTuple):
    description: str
    accepts: Callable[[str], bool]


def _number(least: int, most: int = _MAX_INT32) -> Setting:
    return Setting(
        f"a whole number from {least} to {most}",
        lambda text: bool(re.fullmatch(r"-1|[0-9]{1,19}", text)) and least <= int(text) <= most,
    )


def _one_of(*words: str) -> Setting:
    return Setting(
        f"one of {', '.join(words)}", lambda text: text.isascii() and text.lower() in words
    )


def memory_bytes(text: str) -> int | None:
    match = _MEMORY.fullmatch(text)
    if match is None:
        return None
    size = int(match[1]) << (10 * ("", "K", "M", "G", "T").index(match[2].upper()))
    return size if size <= _MAX_INT64 else None


def _is_memory(text: str) -> bool:
    return memory_bytes(text) is not None


_FALSE = ("no", "false", "off", "0")
_BOOLEAN = _one_of("yes", "no", "true", "false", "on", "off", "1", "0")
_LARGE = _number(0, _MAX_INT64)
_FILE_BYTES = _number(64 * 1024, 64 * 1024**3)
_THREADS = _number(1, 1024)

USER_SETTINGS: Mapping[str, Setting] = {
    "memory": Setting("a whole number of bytes, or of KB, MB, GB or TB, such as 512MB", _is_memory),
    "redis-compatible-mode": _BOOLEAN,
    # Not bz2: the RocksDB that reshards and dumps cannot read it.
    "rocksdb-compression-type": _one_of("none", "no", "snappy", "lz4", "zstd", "zlib"),
    "rocksdb-enable-pipelined-write": _BOOLEAN,
    "rocksdb-level-compaction-dynamic-level-bytes": _BOOLEAN,
    "rocksdb-level0-file-num-compaction-trigger": _number(1),
    "rocksdb-level0-slowdown-writes-trigger": _number(1),
    "rocksdb-level0-stop-writes-trigger": _number(1),
    "rocksdb-max-background-jobs": _THREADS,
    "rocksdb-max-open-files": _number(-1),
    "rocksdb-max-subcompactions": _number(0, 1024),
    "rocksdb-max-write-buffer-number": _number(1),
    "rocksdb-min-write-buffer-number-to-merge": _number(1),
    "rocksdb-periodic-second": _LARGE,
    "rocksdb-target-file-size-base": _FILE_BYTES,
    "rocksdb-ttl-second": _LARGE,
    "rocksdb-write-buffer-size": _FILE_BYTES,
    "runtime-batch-size": _number(1),
    "runtime-channel-buffer-size": _number(1),
    "runtime-network-threads": _THREADS,
    "runtime-storage-threads": _THREADS,
    "share-block-cache": _BOOLEAN,
    "small-compaction-duration-threshold": _LARGE,
    "small-compaction-threshold": _LARGE,
    "timeout": _number(0),
    "vector-enabled": _BOOLEAN,
    "vector-flat-cancel-check-interval": _number(1),
    "vector-flat-query-timeout-ms": _number(0),
    "vector-flat-scan-max-bytes": _LARGE,
    "vector-flat-scan-max-entries": _LARGE,
    "vector-max-concurrent-flat-queries": _number(1),
    "vector-max-dimension": _number(1, 65536),
    "vector-max-element-bytes": _LARGE,
    "vector-max-k": _number(1),
    "vector-max-vector-bytes": _LARGE,
}

# Each with the reason why it is not the user's to set.
MANAGED_SETTINGS: Mapping[str, str] = {
    "binding": "the sidecar chooses the address",
    "data-dir": "the volume's manifest names the data directory",
    "db-instance-num": "only a reshard changes the instance count",
    "log-dir": "Kiwi logs to its standard error",
    "port": "the sidecar chooses the port",
    "requirepass": "the password comes from spec.auth.passwordSecretRef, or --password-file",
    "rocksdb-num-levels": "a reshard writes RocksDB's usual seven levels",
}


def is_off(value: str) -> bool:
    return value.lower() in _FALSE


def in_effect(settings: Mapping[str, str]) -> dict[str, str]:
    """What Kiwi is given. With a shorter period, a compaction of the vector sets could fall due
    between their settling and Kiwi's start."""
    given = dict(settings)
    if 0 < int(given.get("rocksdb-periodic-second", 0)) < _SHORTEST_PERIOD_SECONDS:
        given["rocksdb-periodic-second"] = str(_SHORTEST_PERIOD_SECONDS)
    return given


def check_settings(settings: Mapping[str, str]) -> None:
    for key, value in settings.items():
        setting = USER_SETTINGS.get(key)
        if setting is None:
            raise _refuse_key(key)
        if not setting.accepts(value):
            raise Refusal(
                SettingReason.SETTING_INVALID,
                expected=f"{key} to be {setting.description}",
                found=_quote(value),
                next_step=f"Correct or remove {key}.",
            )


def share_out(settings: Mapping[str, str], engine_count: int) -> dict[str, str]:
    """One engine's part, so that together they use about what a single one would."""
    shared = dict(settings)
    if engine_count == 1:
        return shared
    cpus = len(os.sched_getaffinity(0))
    defaults_and_floors = {
        "runtime-network-threads": (min(cpus, 4), 1),
        "runtime-storage-threads": (min(max(cpus, 2), 8), 2),
        "rocksdb-max-background-jobs": (4, 2),  # a flush must not wait for a compaction
    }
    for key, (default, floor) in defaults_and_floors.items():
        whole = int(settings.get(key, default))
        shared[key] = str(max(-(-whole // engine_count), min(floor, whole)))
    # A cache that is not shared is each instance's own already.
    if not is_off(settings.get("share-block-cache", "yes")):
        whole = memory_bytes(settings.get("memory", DEFAULT_CACHE)) or 0
        shared["memory"] = str(-(-whole // engine_count))
    return shared


def parse_password(content: bytes) -> str:
    """The password in a file or a Secret, less the BOM and the final line break of an editor."""
    text = content.decode("utf-8-sig", errors="surrogateescape")
    password = re.sub(r"\r?\n\Z", "", text)
    check_password(password)
    return password


def check_password(password: str) -> None:
    flaw = _flaw(password)
    if flaw is None and len(password.encode()) > MAX_PASSWORD_BYTES:
        flaw = "is longer"
    if flaw:
        raise Refusal(
            SettingReason.PASSWORD_INVALID,
            expected=f"a password of 1 to {MAX_PASSWORD_BYTES} bytes that Kiwi's config can hold",
            found=f"one that {flaw}",
            next_step="Choose one line of UTF-8 with no '#' and no space at either end.",
        )


def render_config(
    *,
    data_dir: Path,
    db_instance_num: int,
    address: str,
    port: int,
    password: str | None,
    settings: Mapping[str, str],
) -> str:
    """The file's text, to be saved as UTF-8. Refuses whatever Kiwi would read as something else."""
    check_settings(settings)
    directory = str(data_dir.absolute())
    if flaw := _flaw(directory):
        raise Refusal(
            SettingReason.PATH_UNSUPPORTED,
            expected="a data directory that Kiwi's config can name",
            found=f"{directory!r}, which {flaw}",
            next_step="Move the volume to a plainer path.",
        )
    binding = ip_address(address)
    lines = {
        "binding": f"[{binding}]" if binding.version == 6 else str(binding),
        "port": str(port),
        "data-dir": directory,
        "db-instance-num": str(db_instance_num),
        **dict(sorted(in_effect(settings).items())),
    }
    if password is not None:
        check_password(password)
        lines["requirepass"] = password
    # Kiwi splits a line at its first `=` even if a space comes earlier, so only this form is safe.
    return "".join(f"{key}={value}\n" for key, value in lines.items())


def _flaw(value: str) -> str | None:
    """Why a value would not survive the config file, in words that give none of it away."""
    categories = set(map(unicodedata.category, value))
    if not value:
        return "is empty"
    if "Cs" in categories:
        return "is not UTF-8"
    if categories & {"Cc", "Zl", "Zp"}:
        return "holds a line break or another control character"
    if "#" in value:
        return "holds '#'"
    if value != value.strip():
        return "begins or ends with a space"
    return None


def _refuse_key(key: str) -> Refusal:
    """Never shows the value, which may be a password under a misspelled key."""
    if key in MANAGED_SETTINGS:
        return Refusal(
            SettingReason.SETTING_MANAGED,
            expected="only settings that tune Kiwi",
            found=key,
            next_step=f"Remove {key}: {MANAGED_SETTINGS[key]}.",
        )
    if key.startswith(("raft-", "cluster-")):
        return Refusal(
            SettingReason.SETTING_UNSUPPORTED,
            expected="settings for a single node",
            found=_quote(key),
            next_step="Remove it: Kiwi's Raft mode is not supported.",
        )
    known = [*USER_SETTINGS, *MANAGED_SETTINGS]
    near = difflib.get_close_matches(key[:_MAX_QUOTED].lower(), known, n=1, cutoff=0.8)
    return Refusal(
        SettingReason.SETTING_UNKNOWN,
        expected="a supported Kiwi setting",
        found=_quote(key),
        next_step=f"Did you mean {near[0]}?" if near else "Remove it, or see docs/commands.md.",
    )


def _quote(text: str) -> str:
    return repr(text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}...")
