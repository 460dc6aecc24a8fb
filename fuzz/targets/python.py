"""Fuzzes a parser that is written in Python: python.py TARGET [libFuzzer's arguments]."""

import contextlib
import json
import os
import sys

import atheris

with atheris.instrument_imports(include=["gedump"]):
    from gedump.errors import FormatError
    from gedump.formats.names import natural_key, parse_name, parse_place, stamp_seconds
    from gedump.formats.overflow_record import parse_record, vendor_json


def overflow_record(data: bytes) -> None:
    with contextlib.suppress(FormatError):
        record = parse_record(data)
        assert bool(record.reporter) == bool(record.causes)
        json.dumps(vendor_json(record))


def file_names(data: bytes) -> None:
    path = os.fsdecode(data.replace(b"\0", b""))
    folder, file = os.path.split(path)
    if name := parse_name(file):
        stamp_seconds(name.time)
        assert name.op_name in file
    assert os.path.abspath(folder).startswith(parse_place(folder).root)
    assert natural_key(path) >= natural_key("")


if __name__ == "__main__":
    target = {"overflow_record": overflow_record, "file_names": file_names}[sys.argv.pop(1)]
    atheris.Setup(sys.argv, target)
    atheris.Fuzz()
