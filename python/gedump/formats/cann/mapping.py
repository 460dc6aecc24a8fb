"""`mapping.csv`, which gives the real names of files whose names were too long."""

from __future__ import annotations

import os
import re

from msgspec.structs import replace

from gedump.errors import FormatError, cause
from gedump.storage.file import File, Obstacle
from gedump.storage.writing import naming
from gedump.translation import tr

MAPPING_FILE = "mapping.csv"
_MAX_SIZE = 256 << 20
# CANN quotes nothing, so the name is all that follows the first comma. Spreadsheets add the rest.
_LINE = re.compile(r'\s*"?(?P<alias>[^,;\t"]*?)"?\s*[,;\t]\s*"?(?P<name>.*?)"?[,;\s]*')
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)


def read_mapping(file: File) -> dict[str, str]:
    """Maps the name on disk to the real one. Lines may repeat."""
    mapping = {}
    for number, line in enumerate(file.text(_MAX_SIZE).splitlines(), 1):
        if rounded := _ROUNDED.match(line.lstrip('"')):
            raise FormatError(
                tr(
                    "line {number}: a spreadsheet rounded the file name to {rounded}",
                    number=number,
                    rounded=rounded[0],
                )
            )
        if (match := _LINE.fullmatch(line)) and match["name"]:
            mapping[match["alias"]] = match["name"].replace('""', '"')
    return mapping


def is_hashed(name: str) -> bool:
    """Whether a file is named as CANN names one whose real name is too long."""
    return name.isdigit() and len(name) > 9


def with_real_names(files: list[File]) -> tuple[list[File], Obstacle | None]:
    """Renames the files of one folder as its mapping says."""
    aliases = [file.name for file in files if file.name.removesuffix(".npy").isalnum()]
    table = _mapping_beside(files) if aliases else None
    if table is None:
        return files, None
    try:
        mapping = read_mapping(table)
    except (OSError, FormatError) as error:
        return files, Obstacle(table, cause(error), hides_files=False)
    renamed = [replace(file, name=mapping[file.name]) if file.name in mapping else file for file in files]
    if lost := next((name for name in aliases if is_hashed(name) and name not in mapping), None):
        message = tr("no line names the file {lost}; spreadsheets alter such long numbers", lost=lost)
        return renamed, Obstacle(table, message, hides_files=False)
    return renamed, None


def _mapping_beside(files: list[File]) -> File | None:
    on_disk = File(files[0].folder, MAPPING_FILE, MAPPING_FILE)
    listed = next((file for file in files if file.name == MAPPING_FILE), None)
    return listed or (on_disk if os.path.isfile(on_disk.path) else None)


def append_mapping(folder: str, alias: str, name: str) -> None:
    path = os.path.join(folder, MAPPING_FILE)
    # One unbuffered append per line, so that lines from several threads do not mix.
    with naming(path), open(path, "ab", buffering=0) as file:
        file.write(f"{alias},{' '.join(name.splitlines())}\n".encode(errors="replace"))
