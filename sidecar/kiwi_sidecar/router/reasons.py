from enum import StrEnum


class RouterReason(StrEnum):
    ALREADY_RUNNING = "RouterAlreadyRunning"
    UNREACHABLE = "RouterUnreachable"
    BAD_ORDER = "RouterOrderInvalid"
    CANNOT_LISTEN = "RouterCannotListen"
    NOT_DRAINED = "RouterNotDrained"
