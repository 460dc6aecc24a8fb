"""`mapping.csv`, which gives the real names of files whose names were too long."""

from __future__ import annotations

import os
import re

from gedump.errors import FormatError
from gedump.formats.files import naming, read_text

MAPPING_FILE = "mapping.csv"
_MAX_SIZE = 256 << 20
# CANN quotes nothing, so the name is all that follows the first comma. Spreadsheets add the rest.
_LINE = re.compile(r'\s*"?(?P<alias>[^,;\t"]*?)"?\s*[,;\t]\s*"?(?P<name>.*?)"?[,;\s]*')
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)


def read_mapping(path: str) -> dict[str, str]:
    """Maps the name on disk to the real one. Lines may repeat."""
    mapping = {}
    for number, line in enumerate(read_text(path, _MAX_SIZE).splitlines(), 1):
        if rounded := _ROUNDED.match(line.lstrip('"')):
            raise FormatError(f"line {number}: a spreadsheet rounded the file name to {rounded[0]}")
        if (match := _LINE.fullmatch(line)) and match["name"]:
            mapping[match["alias"]] = match["name"].replace('""', '"')
    return mapping


def is_hashed(name: str) -> bool:
    """Whether a file is named as CANN names one whose real name is too long."""
    return name.isdigit() and len(name) > 9


def append_mapping(folder: str, alias: str, name: str) -> None:
    path = os.path.join(folder, MAPPING_FILE)
    # One unbuffered append per line, so that lines from several threads do not mix.
    with naming(path), open(path, "ab", buffering=0) as file:
        file.write(f"{alias},{' '.join(name.splitlines())}\n".encode(errors="replace"))
