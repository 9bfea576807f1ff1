"""The options by which Kiwi's RocksDB finds a compaction due, for the user's settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from kiwi_model.settings import in_effect, is_off

_THIRTY_DAYS = 30 * 86400


@dataclass(frozen=True)
class CompactionRules:
    """The defaults are Kiwi's."""

    level_zero_trigger: int = 4
    periodic_seconds: int = _THIRTY_DAYS
    ttl_seconds: int = _THIRTY_DAYS  # Kiwi ignores `rocksdb-ttl-second`
    has_dynamic_levels: bool = True
    opens_every_table: bool = False  # RocksDB then weighs the deletions of all, not of a sample

    @classmethod
    def of(cls, settings: Mapping[str, str]) -> Self:
        given = {key.removeprefix("rocksdb-"): text for key, text in in_effect(settings).items()}
        trigger = given.get("level0-file-num-compaction-trigger", cls.level_zero_trigger)
        return cls(
            level_zero_trigger=int(trigger),
            # For 0 Kiwi sets nothing, which leaves RocksDB's default.
            periodic_seconds=int(given.get("periodic-second", 0)) or _THIRTY_DAYS,
            has_dynamic_levels=not is_off(given.get("level-compaction-dynamic-level-bytes", "yes")),
            opens_every_table=given.get("max-open-files") == "-1",
        )

    def options(self) -> dict[str, int]:
        """Ages are a tenth shorter than Kiwi's, so that nothing falls due before it has started."""
        return {
            "level0_file_num_compaction_trigger": self.level_zero_trigger,
            "periodic_compaction_seconds": self.periodic_seconds * 9 // 10,
            "ttl": self.ttl_seconds * 9 // 10,
        }
