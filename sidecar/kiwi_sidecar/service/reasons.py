"""Reasons that the control process and the commands give. `docs/refusals.md` explains each."""

from enum import StrEnum


class ServiceReason(StrEnum):
    ROCKSDB_ERROR = "RocksDBError"
    SYSTEM_ERROR = "SystemError"
