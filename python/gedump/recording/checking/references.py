"""Finds an operator's reference, and calls it with that operator's arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Mapping
from typing import Any, TypeAlias

from gedump.recording.checking.arguments import Arguments, tensors_in
from gedump.recording.checking.fused.table import REFERENCES
from gedump.recording.checking.limits import decline_unless

References: TypeAlias = Mapping[str, Callable[..., Any]]
_Parameter = inspect.Parameter


class Reference:
    """Schemas grow between releases, so it declines a call that sets an argument which it does not know."""

    def __init__(self, function: Callable[..., Any], schema: Any) -> None:
        self.function, self._schema = function, schema
        own, names = inspect.signature(function).parameters, [item.name for item in schema.arguments]
        kinds = {item.kind for item in own.values()}
        # A parameter that an older schema lacks keeps its default, or gets None.
        self._defaults = {
            name: None if item.default is item.empty else item.default for name, item in own.items()
        }
        self._positional = [
            name if name in names else _renamed(at, names, own) or name
            for at, (name, item) in enumerate(own.items())
            if item.kind <= _Parameter.POSITIONAL_OR_KEYWORD
        ]
        self._keywords = [name for name, item in own.items() if item.kind is _Parameter.KEYWORD_ONLY]
        for item in schema.arguments:
            if item.name in self._positional + self._keywords:
                continue
            if _Parameter.VAR_POSITIONAL in kinds and not item.kwarg_only:
                self._positional.append(item.name)
            elif _Parameter.VAR_KEYWORD in kinds:
                self._keywords.append(item.name)

    def __call__(self, arguments: Arguments) -> Any:
        values = dict(self._defaults)
        for item in self._schema.arguments:
            value = values[item.name] = arguments.get(item.name, item.default_value)
            is_known = item.name in self._positional or item.name in self._keywords
            is_unset = not tensors_in(value) and value in (item.default_value, None, [])
            decline_unless(is_known or is_unset or _is_only_filled(item), item.name)
        args = [values[name] for name in self._positional]
        return self.function(*args, **{name: values[name] for name in self._keywords})


def _renamed(position: int, names: list[str], taken: Container[str]) -> str | None:
    """The argument that a parameter with another name stands for, as `x` does for `self`."""
    return names[position] if position < len(names) and names[position] not in taken else None


def _is_only_filled(parameter: Any) -> bool:
    """A reference may return what its operator writes to a buffer."""
    return bool(parameter.is_out or parameter.name in ("out", "output", "workspace"))


def reference_for(schema: Any, references: References) -> Reference | None:
    """The user's comes first, and that of one overload before that of all."""
    for table in references, REFERENCES:
        for name in f"{schema.name}.{schema.overload_name or 'default'}", schema.name:
            if name in table:
                return Reference(table[name], schema)
    return None
