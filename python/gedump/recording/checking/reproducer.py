"""Writes a script that shows a fault again, without gedump."""

from __future__ import annotations

import importlib.metadata
import math
import os
import platform
import re
import sys
from contextlib import suppress
from typing import Any

import torch
from jinja2 import Environment, PackageLoader, StrictUndefined

from gedump.formats.record_file import SCRIPT_FILE, TENSORS_FILE
from gedump.recording.checking.arguments import Slot, slots_in
from gedump.recording.checking.call import Call
from gedump.recording.checking.inspection import Outcome
from gedump.recording.checking.saved_call import (
    Constant,
    Device,
    Memory,
    Number,
    SavedCall,
    TensorWriter,
    View,
    write_description,
)
from gedump.recording.checking.scoring import Scoring
from gedump.storage.writing import make_private_folder

REPEATS = 20
"""A fault need not show in every call."""


def write_reproducer(outcome: Outcome, folder: str) -> None:
    """Only its owner can read the folder, since it holds the job's weights and data."""
    call, schema = outcome.call, outcome.call.operator.op._schema
    namespace, _, name = schema.name.partition("::")
    make_private_folder(folder)
    with open(os.path.join(folder, TENSORS_FILE), "wb") as file:
        writer = TensorWriter(file)
        arguments = writer.describe(call.arguments)
        standards = [_standard(writer, item) for item in outcome.wrong.scorings] if outcome.wrong else []
    saved = SavedCall(
        operator=(namespace, name, schema.overload_name or "default"),
        device=str(call.device),
        arguments=arguments,
        homes=call.homes,
        reference=getattr(call.operator.reference and call.operator.reference.function, "__name__", ""),
    )
    write_description(folder, saved)
    with open(os.path.join(folder, SCRIPT_FILE), "w", encoding="utf-8") as script:
        script.write(_script(outcome, saved, standards))


def _standard(writer: TensorWriter, scoring: Scoring) -> str:
    expected, units = scoring.expected, scoring.units
    if expected.is_floating_point() and scoring.actual.itemsize < 4:
        expected, units = expected.float(), units.float()  # It halves the file.
    limits = ", ".join(f"{limit:.6g}" for limit in scoring.limits)
    return f"({_load(writer.add(expected))}, {_load(writer.add(units))}, ({limits}))"


def _load(memory: Memory) -> str:
    return f"load(torch.{memory.dtype}, {memory.start}, {memory.count})"


def _script(outcome: Outcome, saved: SavedCall, standards: list[str]) -> str:
    views = [
        (slot, item)
        for name, value in saved.arguments.items()
        for slot, item in slots_in(value, Slot(name))
        if isinstance(item, View)
    ]
    devices = {view.memory: saved.homes[slot.argument].device for slot, view in views}
    memories = list(devices)
    wrong, written = outcome.wrong, outcome.call.operator.written
    environment = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("reproduce.py.jinja").render(
        name=outcome.call.operator.name,
        operator=saved.operator,
        kind=outcome.fault.kind,
        versions=", ".join(_versions(outcome.call)),
        imports=_imports(outcome.call, saved),
        repeats=REPEATS,
        memories=[(_load(memory), repr(device)) for memory, device in devices.items()],
        arguments={
            repr(name): _source(
                value, memories, saved.homes[name].private_format if name in saved.homes else None
            )
            for name, value in saved.arguments.items()
        },
        written=[
            (memories.index(view.memory), _view(view, "{}"))
            for slot, view in views
            if slot.argument in written
        ],
        output=wrong and _expression(wrong.slot),
        is_complex=wrong and wrong.output.is_complex(),
        unordered_dim=wrong.scorings[0].standard.expected.unordered_dim if wrong and wrong.scorings else None,
        size=wrong and math.prod(wrong.shape),
        standards=standards,
    )


def _expression(slot: Slot) -> str:
    whole = f"arguments[{slot.argument!r}]" if slot.argument else "result"
    return whole + "".join(f"[{at}]" for at in slot.path)


def _view(view: View, memory: str) -> str:
    cast = "" if view.dtype == view.memory.dtype else f".view(torch.{view.dtype})"
    return f"{memory}{cast}.as_strided({view.shape}, {view.strides}, {view.offset})"


def _source(item: Any, memories: list[Memory], private_format: int | None) -> str:
    if isinstance(item, list):
        return f"[{', '.join(_source(own, memories, private_format) for own in item)}]"
    if isinstance(item, View):
        view = _view(item, f"memory[{memories.index(item.memory)}]")
        return view if private_format is None else f"torch.ops.npu.npu_format_cast({view}, {private_format})"
    if isinstance(item, Number):
        is_plain = not re.search("inf|nan", item.text)
        return item.text if is_plain else f"{type(item.value()).__name__}({item.text!r})"
    if isinstance(item, Constant):
        return f"torch.{item.name}"
    return f"torch.device({item.name!r})" if isinstance(item, Device) else repr(item)


def _module_of_device(device_type: str) -> str | None:
    backend = getattr(torch, device_type, None)
    name = getattr(backend, "__name__", type(backend).__module__)
    return "torch_npu" if name.startswith("torch_npu") else name


def _module_of_operator(call: Call) -> str | None:
    """One that Python code has defined. torch_npu defines its own when it is imported."""
    name = call.operator.op.name()
    if custom := getattr(torch._library.custom_ops, "OPDEFS", {}).get(name):
        return str(custom._init_fn.__module__)
    place = re.search(r"^debug: registered at (.*):\d+$", torch._C._dispatch_dump(name), re.MULTILINE)
    modules = list(sys.modules.items())
    return next((key for key, item in modules if place and vars(item).get("__file__") == place[1]), None)


def _imports(call: Call, saved: SavedCall) -> list[tuple[str, str | None]]:
    """For each thing that torch may lack, the module that adds it, if that is known."""
    namespace, name, _ = saved.operator
    needs = []
    if call.device.type not in ("cpu", "cuda"):
        needs.append((f"torch, {call.device.type!r}", _module_of_device(call.device.type)))
    if namespace != "aten":
        needs.append((f"torch.ops.{namespace}, {name!r}", _module_of_operator(call)))
    return [(need, module if _is_importable(module) else None) for need, module in needs]


def _is_importable(module: str | None) -> bool:
    return bool(module and re.fullmatch(r"(?!__|torch\b)\w+(\.\w+)*", module))


def _versions(call: Call) -> list[str]:
    versions = [f"Python {platform.python_version()}", f"torch {torch.__version__}"]
    for package in "torch_npu", "vllm_ascend":
        with suppress(importlib.metadata.PackageNotFoundError):
            versions += [f"{package} {importlib.metadata.version(package)}"] if package in sys.modules else []
    with suppress(Exception):  # Not every release has these.
        versions.append(getattr(torch, call.device.type).get_device_name(call.device))
        versions.append(f"CANN {sys.modules['torch_npu'].utils.get_cann_version('CANN')}")
    return [re.sub(r"[^\w .+-]", "", text) for text in versions]
