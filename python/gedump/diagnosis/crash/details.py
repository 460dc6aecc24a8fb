"""What a fault's lines tell beyond its cause."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from gedump.diagnosis.crash.error_log import SIGNALS, ErrorLog
from gedump.diagnosis.crash.kernels import decoded_errors, demangled, pc_offset
from gedump.formats.logs.codes import look_up
from gedump.formats.logs.signatures import signatures
from gedump.records.facts import Fact
from gedump.records.logs import LogEvent

_UNITS = {"bytes": 1, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40}
_ON_THE_DEVICE = ("aicore_error", "aicore_timeout", "kernel_assert", "aicpu_error", "hardware", "copy_error")


def operator_of(log: ErrorLog, cause: str) -> str | None:
    fields = log.fields
    if cause in _ON_THE_DEVICE:
        # The operator that Python names was only being queued when the fault came to light.
        kernel = fields.get("kernel") or fields.get("node")
        if kernel == "none":
            kernel = fields.get("kernel_ext", kernel)
        return demangled(kernel) if kernel else fields.get("source_folder")
    if cause in ("host_error", "process_exit", "out_of_memory"):
        return None
    return next((fields[name] for name in ("operator", "aten", "call", "queued") if name in fields), None)


def details_of(log: ErrorLog) -> Iterator[Fact]:
    if log.cause in _ON_THE_DEVICE:
        yield from _kernel(log)
    yield from _errors(log)
    if log.cause in _ON_THE_DEVICE:
        yield from _shapes(log)
    if log.cause == "out_of_memory":
        yield from _memory(log.fields)
    # After a fault on the device, the stack only shows where Python was by then.
    if log.cause not in _ON_THE_DEVICE:
        yield from _code(log)
    matched = {event.signature for event in log.events}
    yield from (
        Fact("logs.advice", text=row.advice) for row in signatures() if row.advice and row.name in matched
    )


def meanings(events: Iterable[LogEvent]) -> list[Fact]:
    """Those of their codes."""
    codes = filter(None, (look_up(event.fields["code"]) for event in events if "code" in event.fields))
    return list(dict.fromkeys(Fact("logs.meaning", code=code.code, meaning=code.meaning) for code in codes))


def _kernel(log: ErrorLog) -> Iterator[Fact]:
    kernel, core = log.fields.get("kernel"), log.fields.get("core")
    if parts := list(filter(None, [kernel, core and Fact("logs.core", core=core), pc_offset(log.fields)])):
        yield Fact("logs.kernel", parts=parts)


def _shapes(log: ErrorLog) -> Iterator[Fact]:
    tensors = dict.fromkeys(event.fields["tensor"] for event in log.events if "tensor" in event.fields)
    for text in list(tensors)[:8]:
        yield Fact("logs.shape", text=re.sub(r";?(shape|format|dtype):", " ", text).replace(":", " "))


def _errors(log: ErrorLog) -> list[Fact]:
    fields, fault = log.fields, log.fault
    assert fault
    facts = _core_errors(fields, fault.cause)
    if "parameter" in fields:
        facts.append(
            Fact("logs.parameter", parameter=fields["parameter"], own=fields["local"], other=fields["remote"])
        )
    facts = facts or meanings(event for event in log.events if event.cause == fault.cause)[:1]
    signal = SIGNALS.get(fault.fields.get("status", ""))
    if signal == "SIGKILL":
        facts.append(Fact("logs.killed"))
    elif signal:
        facts.append(Fact("logs.crashed", signal=signal))
    elif "reason" in fault.fields and fault.fields["reason"][:60] not in fault.text[:200]:
        facts.append(Fact("logs.message", text=fault.fields["reason"]))
    return facts


def _core_errors(fields: dict[str, str], cause: str) -> list[Fact]:
    facts = [
        Fact("logs.meaning", code=error.symbol, meaning=error.meaning) for error in decoded_errors(fields)[:4]
    ]
    facts += [
        Fact("logs.message", text=fields[name]) for name in ("assertion", "c_assertion") if name in fields
    ]
    if facts or "core_error" not in fields or cause != "aicore_error":
        return facts
    return [Fact("logs.trap_without_bit") if fields.get("sub_error") == "2" else Fact("logs.no_error_bit")]


def _code(log: ErrorLog) -> Iterator[Fact]:
    frames = (event.fields for event in [log.fault, *log.events] if event and "source" in event.fields)
    if frame := next(frames, None):
        yield Fact("logs.source", source=frame["source"], function=frame.get("function"))
        if statement := frame.get("statement"):
            yield Fact("logs.statement", text=statement)


def _bytes(text: str) -> float:
    number, _, unit = text.partition(" ")
    return float(number) * _UNITS.get(unit.lower(), 1) if re.fullmatch(r"\d+(\.\d+)?", number) else 0


def _memory(fields: dict[str, str]) -> list[Fact]:
    names = ("wanted", "total", "allocated", "free", "reserved")
    if not all(name in fields for name in names):
        return []
    wanted, total, allocated, free, reserved = (_bytes(fields[name]) for name in names)
    elsewhere = total - reserved - free
    if wanted > total:
        return [Fact("logs.tensor_too_large", sizes=fields)]
    if elsewhere > max(wanted - free, total / 5):
        return [Fact("logs.memory_held", gib=elsewhere / (1 << 30)), Fact("logs.find_other_processes")]
    if reserved - allocated > max(wanted, total / 20):
        return [Fact("logs.memory_fragmented", sizes=fields), Fact("logs.expand_segments")]
    return [Fact("logs.memory_too_small", sizes=fields)]
