"""Reasons for refusing a topology or a stored state. `docs/refusals.md` explains each."""

from enum import StrEnum


class TopologyReason(StrEnum):
    AWAITING_APPROVAL = "AwaitingApproval"
    AWAITING_SWITCH_WINDOW = "AwaitingSwitchWindow"
    FORMAT_UNKNOWN = "FormatUnknown"
    HASH_MISMATCH = "HashMismatch"
    HASH_TAG_RULE_MISMATCH = "HashTagRuleMismatch"
    RESHARD_COMMITTED = "ReshardCommitted"
    RESHARD_IN_PROGRESS = "ReshardInProgress"
    SLOT_CHOICE_INVALID = "SlotChoiceInvalid"
    SLOT_MAP_CHECKSUM_MISMATCH = "SlotMapChecksumMismatch"
    SLOT_MAP_CORRUPT = "SlotMapCorrupt"
    SLOT_MAP_MISSING = "SlotMapMissing"
