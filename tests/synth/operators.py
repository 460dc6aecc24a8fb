"""Writes operator dumps with a protobuf encoder and index maps of its own, so that it can check gedump's."""

import math
import struct
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

EPOCH = 1_790_000_000_000_000
DTYPES = {
    "float32": 1,
    "float16": 2,
    "int8": 3,
    "uint8": 4,
    "int16": 5,
    "uint16": 6,
    "int32": 7,
    "int64": 8,
    "uint32": 9,
    "uint64": 10,
    "bool": 11,
    "float64": 12,
    "complex64": 16,
    "bfloat16": 27,
    "float8_e5m2": 34,
    "float8_e4m3fn": 35,
    "float8_e8m0fnu": 36,
}
FORMATS = {"NCHW": 0, "NHWC": 1, "ND": 2, "NC1HWC0": 3, "FRACTAL_Z": 4, "HWCN": 16, "FRACTAL_NZ": 29}


def varint(number):
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])


def message(*fields):
    """Each field is a number and an int, a str or bytes. Zero and None are left out."""
    out = b""
    for number, value in fields:
        if isinstance(value, str):
            value = value.encode()
        if isinstance(value, bytes):
            out += varint(number << 3 | 2) + varint(len(value)) + value
        elif value:
            out += varint(number << 3) + varint(value)
    return out


def shape_message(shape):
    return message((1, b"".join(map(varint, shape)))) if len(shape) else None


@dataclass
class Stored:
    """A tensor as a file states it. What is left out follows from the array."""

    array: np.ndarray
    format: str = "ND"
    original_shape: tuple = ()
    address: int = 0
    dtype: int | None = None
    shape: tuple | None = None
    original_op: tuple | None = None
    """Name, output index and format."""
    written: bool = True

    def encode(self, role, inline=False):
        is_input = role == "input"
        original = self.original_op and message(
            (1, self.original_op[0]), (2, self.original_op[1]), (4, FORMATS[self.original_op[2]])
        )
        return message(
            (1, DTYPES[self.array.dtype.name] if self.dtype is None else self.dtype),
            (2, FORMATS[self.format]),
            (3, shape_message(self.array.shape if self.shape is None else self.shape)),
            (4, None if is_input else original),
            (4 if is_input else 5, self.array.tobytes() if inline else None),
            (5 if is_input else 6, 0 if inline else self.array.nbytes),
            (6 if is_input else 7, shape_message(self.original_shape)),
            (8 if is_input else 9, self.address),
        )


def _stored(tensors):
    return [item if isinstance(item, Stored) else Stored(np.asarray(item)) for item in tensors]


def dump_bytes(name, inputs=(), outputs=(), *, attributes=(), inline=False):
    inputs, outputs = _stored(inputs), _stored(outputs)
    header = message(
        (1, "1.0" if inline else "2.0"),
        (2, EPOCH),
        *((3, tensor.encode("output", inline)) for tensor in outputs),
        *((4, tensor.encode("input", inline)) for tensor in inputs),
        (6, name),
        *((7, message((1, key), (2, value))) for key, value in attributes),
    )
    if inline:
        return header
    payloads = [tensor.array.tobytes() for tensor in (*inputs, *outputs) if tensor.written]
    return b"".join([struct.pack("<Q", len(header)), header, *payloads])


@dataclass
class Step:
    """A folder that operators are written to, one after another."""

    folder: Path
    time: int = EPOCH
    files: list = field(default_factory=list)

    def path(self, op_type, name, suffix=""):
        self.folder.mkdir(parents=True, exist_ok=True)
        self.time += 100
        escaped = name.translate(str.maketrans(" ./\\", "____"))
        self.files.append(self.folder / f"{op_type}.{escaped}.{len(self.files) + 1}.7.{self.time}{suffix}")
        return self.files[-1]

    def op(self, name, *outputs, inputs=(), op_type="Op", suffix="", **options):
        path = self.path(op_type, name, suffix)
        path.write_bytes(dump_bytes(name, inputs, outputs, **options))
        return path

    def overflow_record(self, task, stream=7):
        """An AI Core reports a floating-point overflow. Tasks are numbered from 1, as `path` does."""
        record = np.zeros(256, "<u8")
        record[[33, 34, 130]] = stream, task, 0x20
        return self.op("Node_OpDebug", record.view(np.uint8), op_type="Opdebug")

    def statistics(self, name, op_type="Op", dtype="FLOAT16", shape=(8,), *, min=None, max=None, **counts):
        """Without `min`, the figures are blank."""
        header = (
            "Input/Output,Index,Data Size,Data Type,Format,Shape,Max Value,Min Value,Avg Value,Count,"
            "Nan Count,Negative Inf Count,Positive Inf Count"
        )
        bad = ",".join(str(counts.get(key, 0)) for key in ("nan", "neg_inf", "pos_inf"))
        figures = ",,,,,," if min is None else f"{max},{min},,{math.prod(shape)},{bad}"
        row = f"Output,0,16,DT_{dtype},ND,{'x'.join(map(str, shape))},{figures}"
        self.path(op_type, name, ".csv").write_text(f"{header}\n{row}\n")


def step(root, device=0, number=0, *, model="net", started="20260101120000", time=EPOCH):
    return Step(root / started / str(device) / model / "1" / str(number), time + number * 10**7)


def _padded(array, multiples, fill):
    widths = [(0, -size % multiple) for size, multiple in zip(array.shape, multiples, strict=True)]
    return np.pad(array, widths, constant_values=fill)


def fractal_nz(array, c0=16, fill=0, **options):
    padded = _padded(array, [1] * (array.ndim - 2) + [16, c0], fill)
    *batches, rows, columns = padded.shape
    tiles = padded.reshape(math.prod(batches), rows // 16, 16, columns // c0, c0).transpose(0, 3, 1, 2, 4)
    return Stored(tiles.reshape(*batches, *tiles.shape[1:]).copy(), "FRACTAL_NZ", array.shape, **options)


def nc1hwc0(array, c0=16, fill=0, **options):
    n, c, h, w = (padded := _padded(array, [1, c0, 1, 1], fill)).shape
    tiles = padded.reshape(n, c // c0, c0, h, w).transpose(0, 1, 3, 4, 2)
    return Stored(tiles.copy(), "NC1HWC0", array.shape, **options)


def fractal_z(array, c0=16, fill=0, **options):
    n, c, h, w = (padded := _padded(array, [16, c0, 1, 1], fill)).shape
    tiles = padded.reshape(n // 16, 16, c // c0, c0, h, w).transpose(2, 4, 5, 0, 1, 3)
    return Stored(tiles.reshape(-1, n // 16, 16, c0).copy(), "FRACTAL_Z", array.shape, **options)
