"""Starts each target's corpus from the dumps among the test data."""

import hashlib
import json
import pickle
import struct
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from gedump.formats.cann.overflow_record import FLOAT_OVERFLOW, encode_record
from gedump.formats.logs.signatures import signatures

HERE = Path(__file__).parent
MAX_SIZE = 16384
sys.path.append(str(HERE.parent / "tests"))


def samples() -> Iterator[tuple[str, bytes]]:
    from synth.collectives import RecordedJob
    from synth.logs import traceback

    yield "overflow_record", encode_record(1, 2, 3, FLOAT_OVERFLOW)
    for signature in signatures():
        yield "log", signature.example.encode()
    examples = "\n".join(signature.example for signature in signatures())
    for start in range(0, len(examples), 600):
        yield "log", examples[start : start + 900].encode()
    for prefix in "", "[rank1]: ", "Apr  8 02:00:01 host python[7]: ", "(Worker pid=7) ERROR 04-08 01:00:09 ":
        yield (
            "log",
            traceback("KeyError: token=abcdef\nstep 1/9 loss: 2.1\nstep 2/9 loss: nan", prefix).encode(),
        )
    job = RecordedJob(2, 1, 1).hold_up(1)
    yield "flight_recorder", json.dumps(job.dump(0)).encode()
    for protocol in 2, 4:
        yield "flight_recorder", pickle.dumps(job.dump(0), protocol)
    yield "profile", b'Step Id,Name,Start Time(us),Duration(us),Input Shapes\n3,Add,17.25\t,2.5,"""4,8"""\n'
    for unit in range(4):
        yield "overflow_record", b"ZZZZ" + struct.pack("<5I", 1, 1, unit, 0, 112) + bytes(112)
    for a2_cores in (0, 8):
        records = struct.pack("<3B13I", 3, 0, 8, 1, 1, 3, 16, 4, 64, 9, 0, 0, 0, 0, 0, a2_cores)
        yield "window", b"\0\0\1" + records
    with tarfile.open(HERE.parent / "tests/data/vectors.tar.xz") as archive:
        for member in archive:
            if file := archive.extractfile(member):
                yield "file_names", member.name.encode()
                data = file.read(MAX_SIZE)
                if data.startswith(b"ZZZZ"):
                    yield "packed", data
                elif data[8:13] == b"\x0a\x032.0":
                    yield "container", data


if __name__ == "__main__":
    for target, data in samples():
        for name in [target, "log_verdict"] if target == "log" else [target]:
            folder = HERE / "corpus" / name
            folder.mkdir(parents=True, exist_ok=True)
            (folder / hashlib.sha1(data).hexdigest()).write_bytes(data)
    table = msgspec.msgpack.encode([signature.for_core() for signature in signatures()])
    (HERE / "corpus/signatures.msgpack").write_bytes(table)
