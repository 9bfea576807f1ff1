"""Why the sandbox refuses to start or to go on."""

from enum import StrEnum


class Reason(StrEnum):
    DOWNLOAD_FAILED = "DownloadFailed"
    DIRECTORY_UNUSABLE = "DirectoryUnusable"
    NO_FREE_ADDRESS = "NoFreeAddress"
    PORT_IN_USE = "PortInUse"
    PROCESS_EXITED = "ProcessExited"
    KUBECTL_FAILED = "KubectlFailed"
    TIMED_OUT = "TimedOut"
    DEMO_FAILED = "DemoFailed"
