"""The variables by which a pod's template, or `kiwi-store run`, sets up a store's processes."""

from typing import Literal

PREFIX = "KIWISTORE_"
LOG_LEVEL = f"{PREFIX}LOG_LEVEL"
ENGINE_LOG_LEVEL = "RUST_LOG"
ENGINE_MEMORY_LIMIT = f"{PREFIX}ENGINE_MEMORY_LIMIT"  # in bytes, for all engines; 0 is none

LogLevel = Literal["error", "warning", "info", "debug"]


def for_log_level(level: LogLevel) -> dict[str, str]:
    return {LOG_LEVEL: level, ENGINE_LOG_LEVEL: "warn" if level == "warning" else level}
