"""Reading and writing whole files, with errors that name the file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from gedump import _core
from gedump.errors import FileError, FormatError, cause

AnyPath: TypeAlias = str | os.PathLike[str]


@contextmanager
def naming(path: AnyPath) -> Iterator[None]:
    """Turns a failure into one of our errors, with `path` in front."""
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        raise FileError(error.errno, cause(error), os.fspath(path)) from error
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None


def read_range(path: AnyPath, offset: int, size: int) -> bytes:
    """Up to `size` bytes. The caller has checked `size` against a limit or the file's length."""
    with open(path, "rb", buffering=0) as file:
        file.seek(offset)
        return file.read(size)


def read_text(path: AnyPath, limit: int) -> str:
    """A file that people edit: UTF-8, with or without a BOM."""
    with open(path, "rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise FormatError(f"the file is larger than the limit of {limit >> 20} MiB")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FormatError(f"byte {error.start} is not UTF-8; save the file as UTF-8") from None


def write_file(path: AnyPath, *parts: Any, is_dump: bool = False) -> None:
    """The file appears whole or not at all. A dump never replaces another file."""
    with naming(path):
        _core.write_file(path, parts, is_dump=is_dump)


def make_private_folder(path: str) -> None:
    """With every new level readable by its owner alone, as CANN makes them."""
    if not os.path.isdir(path):
        make_private_folder(os.path.dirname(os.path.abspath(path)))
        with naming(path):
            os.makedirs(path, 0o700, exist_ok=True)
