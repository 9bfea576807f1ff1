"""Reasons for refusing what would go into Kiwi's config. `docs/refusals.md` explains each."""

from enum import StrEnum


class SettingReason(StrEnum):
    PASSWORD_INVALID = "PasswordInvalid"
    PATH_UNSUPPORTED = "PathUnsupported"
    SETTING_INVALID = "SettingInvalid"
    SETTING_MANAGED = "SettingManaged"
    SETTING_UNKNOWN = "SettingUnknown"
    SETTING_UNSUPPORTED = "SettingUnsupported"
