"""Reasons for refusing a topology or a stored state. `docs/refusals.md` explains each."""

from enum import StrEnum

from kiwi_sidecar.refusal import Refusal


class TopologyReason(StrEnum):
    AWAITING_APPROVAL = "AwaitingApproval"
    AWAITING_SWITCH_WINDOW = "AwaitingSwitchWindow"
    COMMAND_UNKNOWN = "CommandUnknown"
    FORMAT_UNKNOWN = "FormatUnknown"
    HASH_MISMATCH = "HashMismatch"
    HASH_TAG_RULE_MISMATCH = "HashTagRuleMismatch"
    RESHARD_COMMITTED = "ReshardCommitted"
    RESHARD_IN_PROGRESS = "ReshardInProgress"
    SIDECAR_TOO_OLD = "SidecarTooOld"
    SLOT_CHOICE_INVALID = "SlotChoiceInvalid"
    SLOT_MAP_CHECKSUM_MISMATCH = "SlotMapChecksumMismatch"
    SLOT_MAP_CORRUPT = "SlotMapCorrupt"
    SLOT_MAP_MISSING = "SlotMapMissing"


def unknown_format(found: str) -> Refusal:
    return Refusal(
        TopologyReason.FORMAT_UNKNOWN,
        expected="a format that this release knows",
        found=found,
        next_step="Use the newer release that wrote it, or one that supports that Kiwi.",
    )
