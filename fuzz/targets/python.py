"""Fuzzes a parser that is written in Python: python.py TARGET [libFuzzer's arguments]."""

import contextlib
import json
import os
import sys

import atheris

with atheris.instrument_imports(include=["gedump"]):
    from gedump.errors import FormatError
    from gedump.formats.cann.overflow_record import parse_record, vendor_json
    from gedump.formats.folders import where_of
    from gedump.formats.names import name_before_copying, parse_name
    from gedump.records.where import natural_key
    from gedump.storage.file import Folder


def overflow_record(data: bytes) -> None:
    with contextlib.suppress(FormatError):
        record = parse_record(data)
        assert bool(record.reporter) == bool(record.causes)
        json.dumps(vendor_json(record))


def file_names(data: bytes) -> None:
    path = os.fsdecode(data.replace(b"\0", b""))
    folder, file = os.path.split(path)
    if name := parse_name(file):
        name.at.iso()
        assert name.op_name in file
    assert os.path.abspath(folder).startswith(where_of(Folder.at(folder)).root)
    assert len(name_before_copying(file)) <= len(file)
    assert natural_key(path) >= natural_key("")


if __name__ == "__main__":
    target = {"overflow_record": overflow_record, "file_names": file_names}[sys.argv.pop(1)]
    atheris.Setup(sys.argv, target)
    atheris.Fuzz()
