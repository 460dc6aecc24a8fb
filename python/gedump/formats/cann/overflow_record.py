"""The record in an `Opdebug` file: which task overflowed, and how."""

from __future__ import annotations

import struct
from typing import Any

import msgspec

from gedump.errors import FormatError
from gedump.translation import N_, tr

RECORD_SIZE = 2048
FLOAT_OVERFLOW = 0x20
_MAGIC = 0x5A5A5A5A
_TAG = struct.Struct("<6I")
_IDS = "model_id stream_id task_id task_type"
_ADDRESSES = ("pc_start", "para_base", "kernel_code", "src_addr", "dst_addr")
# A unit's name, the offsets of its info and status blocks, and the latter's fields.
_LEGACY_UNITS = (
    ("DHA Atomic Add", 0, 512, "status"),
    ("L2 Atomic Add", 128, 768, "status"),
    ("AI Core", 256, 1024, "kernel_code block_idx status"),
)
_TAGGED_UNITS = (
    ("AIC", "thread_id pc_start para_base core_id block_id"),
    ("AIV", "thread_id pc_start para_base core_id block_id"),
    ("AICPU", "cpu_id thread_id"),
    ("SDMA", "thread_id src_addr dst_addr channel_id"),
)
_CORE_CAUSES = {
    0x8: N_("negation of the most negative integer"),
    0x10: N_("integer overflow"),
    FLOAT_OVERFLOW: N_("floating-point overflow"),
    0x80: N_("negative input to a float-to-unsigned conversion"),
    0x100: N_("overflow in a conversion to float16"),
    0x400: N_("overflow in the cube unit's accumulation"),
}
_ATOMIC_CAUSES = (
    N_("overflow"),
    N_("underflow"),
    N_("source is NaN"),
    N_("destination is NaN"),
    N_("both sides are NaN"),
)


class Unit(msgspec.Struct):
    """The part of the chip that reports."""

    name: str
    fields: dict[str, int]
    status: list[int]
    causes: list[str]
    """Empty if the unit saw nothing."""


class OverflowRecord(msgspec.Struct):
    tag: dict[str, int] | None
    """The header of the tagged layout; `None` in the legacy one."""
    units: list[Unit]

    @property
    def reporter(self) -> Unit | None:
        """The unit whose ids name the operator."""
        return next((unit for unit in reversed(self.units) if unit.causes), None)

    @property
    def causes(self) -> list[str]:
        return [f"{unit.name}: {cause}" for unit in self.units for cause in unit.causes]


def parse_record(data: bytes) -> OverflowRecord:
    if data[:4] == _MAGIC.to_bytes(4, "little"):
        return _tagged(data)
    if len(data) != RECORD_SIZE:
        raise FormatError(
            tr("an overflow record without a magic number has 2048 bytes, found {count}", count=len(data))
        )
    units = []
    for name, info_at, status_at, status_fields in _LEGACY_UNITS:
        fields = _words(data, info_at, f"{_IDS} pc_start para_base") | _words(data, status_at, status_fields)
        status = fields.pop("status")
        units.append(Unit(name, fields, [status], _legacy_causes(name, status)))
    return OverflowRecord(None, units)


def _words(data: bytes, offset: int, names: str) -> dict[str, int]:
    keys = names.split()
    if len(data) < offset + 8 * len(keys):
        raise FormatError(
            tr(
                "the overflow record needs {size} bytes, found {count}",
                size=offset + 8 * len(keys),
                count=len(data),
            )
        )
    return dict(zip(keys, struct.unpack_from(f"<{len(keys)}Q", data, offset), strict=True))


def _core_causes(status: int) -> list[str]:
    return [tr(cause) for bit, cause in _CORE_CAUSES.items() if status & bit]


def _legacy_causes(unit: str, status: int) -> list[str]:
    if unit == "AI Core":
        causes, unexplained = _core_causes(status), status & ~sum(_CORE_CAUSES)
    else:
        code = (status >> 8 & 0xFF) - 9 if unit.startswith("DHA") else (status >> 16 & 7) - 1
        causes = [tr(_ATOMIC_CAUSES[code])] if 0 <= code < len(_ATOMIC_CAUSES) else []
        unexplained = 0 if causes else status
    return causes + (
        [tr("status {status:#x}, which has no documented meaning", status=unexplained)] if unexplained else []
    )


def _tagged(data: bytes) -> OverflowRecord:
    if len(data) < _TAG.size:
        raise FormatError(
            tr("the overflow record needs {size} bytes, found {count}", size=_TAG.size, count=len(data))
        )
    tag = dict(
        zip(("version", "valid", "acc_type", "rsv", "data_len"), _TAG.unpack_from(data)[1:], strict=True)
    )
    if tag["acc_type"] >= len(_TAGGED_UNITS):
        raise FormatError(tr("the overflow record has the unknown acc_type {tag}", tag=tag["acc_type"]))
    name, own_fields = _TAGGED_UNITS[tag["acc_type"]]
    is_core = name in ("AIC", "AIV")
    fields = _words(data, _TAG.size, f"{_IDS} context_id {own_fields}")
    status_words = "a b c d" if is_core and tag["version"] == 1 else "a"
    status = list(_words(data, _TAG.size + 8 * len(fields), status_words).values())
    cause = "status " + " ".join(f"{word:#x}" for word in status)
    # The masks are documented for the legacy layout alone.
    if is_core and (meanings := _core_causes(status[0])):
        cause += tr(" (on earlier chips: {causes})", causes=", ".join(meanings))
    return OverflowRecord(tag, [Unit(name, fields, status, [cause])])


def vendor_json(record: OverflowRecord) -> dict[str, Any]:
    """The record as msaccucmp writes it."""

    def fields(unit: Unit) -> dict[str, Any]:
        named = {key: hex(value) if key in _ADDRESSES else value for key, value in unit.fields.items()}
        return named | {"status": unit.status if len(unit.status) > 1 else unit.status[0]}

    if record.tag is None:
        return {unit.name: fields(unit) for unit in record.units}
    (unit,) = record.units
    tag = {key: value for key, value in record.tag.items() if key != "version"}
    details = tag | {"acc_type": unit.name, "data": fields(unit)}
    return {"magic": hex(_MAGIC), "version": record.tag["version"], "acc_list": details}


def encode_record(model_id: int, stream_id: int, task_id: int, status: int) -> bytes:
    """An AI Core overflow in the legacy layout, whose status bits are the documented ones."""
    _, info_at, status_at, _ = _LEGACY_UNITS[-1]
    record = bytearray(RECORD_SIZE)
    struct.pack_into("<3Q", record, info_at, model_id, stream_id, task_id)
    struct.pack_into("<3Q", record, status_at, 0, 0, status)
    return bytes(record)
