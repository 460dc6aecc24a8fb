"""The exceptions that gedump raises."""

from enum import IntEnum


class GedumpError(Exception):
    """The base of all our errors."""


class ArgumentError(GedumpError, ValueError):
    """A call's arguments do not fit together."""


class ConfigError(GedumpError, ValueError):
    """CANN would refuse this dump config."""


class Status(IntEnum):
    """The graph engine's codes for a failed call."""

    FAILED = 0xFFFFFFFF
    PARAM_INVALID = 0x50100001
    RT_FAILED = 0x50100003
    INTERNAL_ERROR = 0x50100004


class StatusError(GedumpError):
    """A call of `ModelDumpManager` failed with `status`."""

    def __init__(self, message: str, status: int = Status.PARAM_INVALID) -> None:
        super().__init__(message)
        self.status = status


class DeviceError(GedumpError, OSError):
    """A call of a runtime, or a task that it ran, failed with ACL's `code`."""

    def __init__(self, message: str, code: int = 107000) -> None:
        super().__init__(message)
        self.code = code


class FormatError(GedumpError, ValueError):
    """A file is not what its name or its header says."""


class FileError(GedumpError, OSError):
    """A file or folder cannot be read or written."""

    def __str__(self) -> str:
        return f"{self.filename}: {self.strerror}"


def cause(error: Exception) -> str:
    """What went wrong, without the file's name."""
    return error.strerror if isinstance(error, OSError) and error.strerror else str(error)
