"""Describes the public interface as plain data. Run it to print the list of a release."""

import dataclasses
import enum
import inspect
import json

import click
import msgspec

import gedump
from gedump.cli import main


def parameters(function):
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        [item.name, item.kind.name, None if item.default is item.empty else repr(item.default)]
        for item in found
    ]


def fields(kind):
    if issubclass(kind, msgspec.Struct):
        return list(kind.__struct_fields__)
    return [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []


def members(thing):
    """The public attributes of a class or an instance, with the parameters of methods."""
    kind = thing if inspect.isclass(thing) else type(thing)
    inherited = {*dir(Exception), *dir(OSError), *dir(int)} if issubclass(kind, Exception | int) else set()
    names = [name for name in (*dir(thing), *fields(kind)) if name[0] != "_" and name not in inherited]
    methods = {name: getattr(kind, name, None) for name in sorted(names)}
    return {name: parameters(value) if inspect.isroutine(value) else None for name, value in methods.items()}


def describe(thing):
    if not inspect.isclass(thing):
        return {"parameters": parameters(thing)}
    if issubclass(thing, enum.Enum):
        return {"members": members(thing), "values": {item.name: item.value for item in thing}}
    bases = [base.__name__ for base in thing.__mro__[1:] if issubclass(base, Exception)]
    return {"parameters": parameters(thing), "members": members(thing), "bases": dict.fromkeys(bases)}


def command(item):
    def default(parameter):
        return parameter.default if isinstance(parameter.default, int | float | str) else None

    flags = {
        flag: {"is_flag": option.is_flag, "default": default(option) or None, "required": option.required}
        for option in item.params
        if isinstance(option, click.Option)
        for flag in option.opts
    }
    return {"flags": flags, "arguments": str([arg.nargs for arg in item.params if arg.opts[0][0] != "-"])}


def returned(data, scratch):
    """The objects that functions return, whose classes were not all exported."""
    dumps, incidents = data / "operator-dumps", data / "mc2-incidents"
    overflow = gedump.open(min(dumps.rglob("Opdebug.*")))
    statistics = gedump.open(min(dumps.rglob("*.*.csv")))
    packed = gedump.open(min((incidents / "stuck-core").rglob("mc2_*")))
    window = gedump.open(min((incidents / "stuck-in-dispatch").rglob("mc2_*")))
    objects = {
        "operator dump": overflow,
        "tensor": overflow.outputs[0],
        "layout": overflow.outputs[0].layout,
        "overflow record": overflow.overflow_records()[0],
        "overflow unit": overflow.overflow_records()[0].units[0],
        "statistics dump": statistics,
        "statistics row": statistics.rows[0],
        "packed dump": packed,
        "core": packed.cores[0],
        "window dump": window,
        "window operator": window.dispatch,
        "findings": gedump.analyze(overflow.path),
        "comparison": gedump.compare(dumps, dumps),
        "converted": gedump.convert(overflow.path, scratch),
        "job": (job := gedump.load(dumps)),
        "operator": next(iter(job)),
        "explanation": gedump.explain(507014)[0],
    }
    return {name: members(thing) for name, thing in objects.items()}


def surface(data, scratch):
    return {
        "names": {name: describe(getattr(gedump, name)) for name in gedump.__all__},
        "returned": returned(data, scratch),
        "commands": {name: command(item) for name, item in main.commands.items()},
    }


if __name__ == "__main__":
    import sys
    import tempfile
    from pathlib import Path

    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(surface(Path(sys.argv[1]), folder), indent=1))
