"""The exceptions that gedump raises."""


class GedumpError(Exception):
    """The base of all our errors."""


class ArgumentError(GedumpError, ValueError):
    """A call's arguments do not fit together."""


class FormatError(GedumpError, ValueError):
    """A file is not what its name or its header says."""


class FileError(GedumpError, OSError):
    """A file or folder cannot be read or written."""

    def __str__(self) -> str:
        return f"{self.filename}: {self.strerror}"


def cause(error: Exception) -> str:
    """What went wrong, without the file's name."""
    return error.strerror if isinstance(error, OSError) and error.strerror else str(error)
