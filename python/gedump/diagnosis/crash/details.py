"""What a fault's lines tell beyond its cause."""

from __future__ import annotations

import re

from gedump.diagnosis.crash.kernels import decoded_errors, demangled, pc_offset
from gedump.diagnosis.crash.outcomes import Outcome
from gedump.formats.logs.codes import look_up
from gedump.formats.logs.signatures import signatures
from gedump.wording import levels

_UNITS = {"bytes": 1, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40}
_ON_THE_DEVICE = ("aicore_error", "aicore_timeout", "kernel_assert", "aicpu_error", "hardware", "copy_error")


def operator_of(outcome: Outcome, cause: str) -> str | None:
    fields = outcome.fields
    if cause in _ON_THE_DEVICE:
        # The operator that Python names was only being queued when the fault came to light.
        kernel = fields.get("kernel") or fields.get("node")
        if kernel and re.fullmatch(r"te_\w+|none", kernel) and fields.get("kernel_ext", "none") != "none":
            kernel = fields["kernel_ext"] if kernel == "none" else kernel
        return demangled(kernel) if kernel else fields.get("source_folder")
    if cause in ("host_error", "process_exit", "out_of_memory"):
        return None
    return next((fields[name] for name in ("operator", "aten", "call", "queued") if name in fields), None)


def details_of(outcome: Outcome, cause: str) -> tuple[dict[str, list[str]], list[str]]:
    """Lines by label, and advice that goes before the cause's own."""
    fields = outcome.fields
    details = {
        "Kernel": [],
        "Error": _error_lines(outcome),
        "Shapes": [],
        "Memory": [],
        "Code": _code_lines(outcome, cause),
    }
    matched = {event.signature for event in outcome.events}
    advice = [row.advice for row in signatures() if row.advice and row.name in matched]
    if cause in _ON_THE_DEVICE:
        offset = pc_offset(fields)
        place = [
            fields.get("kernel"),
            levels(core=fields.get("core")),
            offset and f"pc offset {offset}",
        ]
        details["Kernel"] = [text] if (text := ", ".join(filter(None, place))) else []
        tensors = (event.fields["tensor"] for event in outcome.events if "tensor" in event.fields)
        details["Shapes"] = [
            re.sub(r";?(shape|format|dtype):", " ", text).replace(":", " ") for text in dict.fromkeys(tensors)
        ][:8]
    if cause == "out_of_memory" and (memory := _memory(fields)):
        details["Memory"], advice = [memory[0]], memory[1:] + advice
    return {label: lines for label, lines in details.items() if lines}, advice


def details_of_unknown(outcome: Outcome) -> dict[str, list[str]]:
    """Codes that name no cause still say what failed."""
    codes = (look_up(event.fields["code"]) for event in outcome.process.events if "code" in event.fields)
    lines = dict.fromkeys(f"{code.code}: {code.meaning}" for code in codes if code)
    return {"Error": list(lines)[:3]} if lines else {}


def _error_lines(outcome: Outcome) -> list[str]:
    fields, fault = outcome.fields, outcome.fault
    lines = [f"{error.symbol}: {error.meaning}" for error in decoded_errors(fields)[:4]]
    lines += [fields[name] for name in ("assertion", "c_assertion") if name in fields]
    if "core_error" in fields and not lines and fault and fault.cause == "aicore_error":
        is_trap = fields.get("sub_error") == "2"
        lines.append(
            "the core set no error bit" + ("; subErrType 2 suggests a failed assertion" if is_trap else "")
        )
    if "parameter" in fields:
        lines.append(f"{fields['parameter']} is {fields['local']} here and {fields['remote']} on the peer")
    codes = (
        event.fields["code"]
        for event in outcome.events
        if "code" in event.fields and fault and event.cause == fault.cause
    )
    if not lines and (known := next(filter(None, map(look_up, codes)), None)):
        lines.append(f"{known.code}: {known.meaning}")
    if fault and "reason" in fault.fields and fault.fields["reason"][:60] not in fault.text[:200]:
        lines.append(fault.fields["reason"])
    return lines


def _code_lines(outcome: Outcome, cause: str) -> list[str]:
    """After a fault on the device, the stack only shows where Python was by then."""
    frames = (
        event.fields for event in [outcome.fault, *outcome.events] if event and "source" in event.fields
    )
    frame = None if cause in _ON_THE_DEVICE else next(frames, None)
    if frame is None:
        return []
    return [
        " in ".join(filter(None, [frame["source"], frame.get("function")])),
        *filter(None, [frame.get("statement")]),
    ]


def _bytes(text: str) -> float:
    number, _, unit = text.partition(" ")
    return float(number) * _UNITS.get(unit.lower(), 1) if re.fullmatch(r"\d+(\.\d+)?", number) else 0


def _memory(fields: dict[str, str]) -> list[str]:
    """The diagnosis, and then any advice."""
    names = ("wanted", "total", "allocated", "free", "reserved")
    if not all(name in fields for name in names):
        return []
    wanted, total, allocated, free, reserved = (_bytes(fields[name]) for name in names)
    elsewhere = total - reserved - free
    if wanted > total:
        return [f"too small: one tensor needs {fields['wanted']}, and the device has {fields['total']}"]
    if elsewhere > max(wanted - free, total / 5):
        return [
            f"held by something else: {elsewhere / (1 << 30):.1f} GiB is used outside PyTorch",
            "look for other processes with npu-smi info, and check HCCL_BUFFSIZE and the number of groups",
        ]
    if reserved - allocated > max(wanted, total / 20):
        pool = f"PyTorch has reserved {fields['reserved']} and uses {fields['allocated']}"
        return [
            f"fragmented: {pool}, but no free block has {fields['wanted']}",
            "set PYTORCH_NPU_ALLOC_CONF=expandable_segments:True",
        ]
    return [
        f"too small: {fields['allocated']} of {fields['total']} is used, and it needs {fields['wanted']} more"
    ]
