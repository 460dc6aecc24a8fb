"""What the fields of a kernel fault mean: its name, its error and its place in the code."""

from __future__ import annotations

import re

from gedump.formats.logs.codes import CoreError, core_errors, numbers_in_masks
from gedump.records.facts import Fact

_COMMUNICATES = re.compile(
    r"aiv_|hccl|MoeDistribute|MegaMoe|all_?reduce|all_?to_?all|all_?gather|reduce_?scatter|DispatchFFN", re.I
)
_ADDRESS_BITS = (1 << 48) - 1
_A5_TRAP = 286
# For a unit, the register and the lowest bit that hold bits 9:2 of the pc, and the same for bits 17:10.
_PC_BITS = {
    "A2": {
        "MTE": (("mte", 0), ("mte", 32)),
        "VEC": (("vec", 0), ("vec", 32)),
        "CUBE": (("cube", 0), ("cube", 24)),
        "CCU": (("ccu", 0), ("ccu", 23)),
        "FIXP": (("fixp0", 0), ("fixp1", 0)),
    },
    "A5": {
        "SU": (("su", 0), ("su", 8)),
        "MTE": (("mte", 0), ("mte", 8)),
        "CUBE": (("cube", 32), ("cube", 40)),
        "L1": (("l1", 32), ("l1", 40)),
        "FIXP": (("l1", 32), ("l1", 40)),
    },
}


def communicates(kernel: str) -> bool:
    """A timeout in such a kernel is a wait for other ranks."""
    return _COMMUNICATES.search(kernel) is not None


def demangled(kernel: str) -> str:
    """The operator in a kernel's name, without hashes, modes and tiling keys."""
    if mangled := re.match(r"_ZN?(\d{1,3})(.+)", kernel):
        return mangled[2][: int(mangled[1])]
    name = re.sub(r"^te_|^-?(\d+_)+|^aclnn[A-Za-z0-9]+_\d+_", "", kernel)
    return re.sub(r"_[0-9a-f]{16,}.*|(_\d+)?(_mix_ai[cv]|__kernel\d*)$", "", name).rstrip(".") or kernel


def _integer(text: str) -> int:
    match = re.match(r"\s*(0[xX][0-9a-fA-F]{1,16}|[1-9]\d{0,19})", text)
    return int(match[1], 0) if match else 0


def _chip(fields: dict[str, str]) -> str:
    # The others always give three masks.
    if "is_a5" in fields or re.fullmatch(r"[1-9]\d*(, ?[1-9]\d*)*", fields.get("core_errors", "")):
        return "A5"
    return "A2" if "chip" in fields or "core_errors" in fields else "910A"


def error_numbers(fields: dict[str, str]) -> list[int]:
    values = [
        _integer(part) for part in (fields.get("core_errors") or fields.get("core_error", "")).split(",")
    ]
    return [value for value in values if value] if _chip(fields) == "A5" else numbers_in_masks(values)


def decoded_errors(fields: dict[str, str]) -> list[CoreError]:
    return core_errors(error_numbers(fields), _chip(fields))


def is_trap(fields: dict[str, str]) -> bool:
    return _chip(fields) == "A5" and _A5_TRAP in error_numbers(fields)


def pc_offset(fields: dict[str, str]) -> Fact | None:
    """The program counter is only near the failing instruction. The failing unit's register has the rest."""
    if "pc_offset" in fields:
        return Fact("logs.pc", offset=fields["pc_offset"])
    if "pc" not in fields:
        return None
    start, pc = (_integer(fields[name]) & _ADDRESS_BITS for name in ("pc_start", "pc"))
    unit = next((error.symbol.partition("_")[0] for error in decoded_errors(fields)), "")
    sources = _PC_BITS.get(_chip(fields), {}).get(unit)
    corrected = None
    if (_chip(fields), unit) == ("A5", "VEC") and "vec" in fields:
        corrected = pc >> 32 << 32 | _integer(fields["vec"]) >> 32
    elif sources and all(register in fields for register, _ in sources):
        low, high = (_integer(fields[register]) >> bit & 0xFF for register, bit in sources)
        corrected = pc & ~0x3FFFC | high << 10 | low << 2
    if corrected is not None and corrected >= start:
        return Fact("logs.pc", offset=hex(corrected - start))
    return Fact("logs.pc_near", offset=hex(pc - start)) if pc >= start else None
