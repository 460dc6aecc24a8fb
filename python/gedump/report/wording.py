"""Turns facts into sentences.

The fact "mc2.ranks_wait" has its sentence under `ranks_wait` in `sentences/mc2.toml`. A table's name is
the label that its sentences stand under in a report. [parts] has headlines and the parts of other sentences,
and [advice] says what to do for each cause. Beside Python's own formats, a placeholder may have these:

    {ranks:list rank}     rank 5; ranks 0-4, 6
    {size:count byte}     1 byte; 4,096 bytes
    {ranks:waits/wait}    the word for one, or for several
    {site:? at _}         nothing for an empty value, and else the text with the value in place of _
    {stage:or a stage}    the text for an empty value
    {held:join and}       another word than a comma between the items of a list
    {gaps:each ; }        the text before each item of a list
    {seconds:duration}    31 minutes
    {seconds:time}        1.31 s; 82 ms
    {rate:size}           1.5 MiB
    {text:quote}          a log's line, without what surrounds its message
    {text:brief}          the same, short enough for a headline
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from string import Formatter
from typing import Any

import msgspec

from gedump.records.base import Problem
from gedump.records.facts import Fact
from gedump.records.where import Process

_FOLDER = Path(__file__).with_name("sentences")
_MAX_SPANS = 8
_MAX_ITEMS = 8
_MAX_BRIEF = 140
# What CANN puts around a message: the source file, thread, function, pid and time, and a core's registers.
_CLUTTER = re.compile(
    r"^\s*\[[\w./]+:\d+\]\s*(\[\d+\]|\d+ (\w+:)?)?\s*(\[\w+\]\[\w+\])?|\[FUNC:.*"
    r"| ?\[PID: ?\d+\] [\d:.-]{20,}( \(E\w+\))?|, serial number is \d+|, dump info:.*"
)
_MODULES = re.compile(r"^(\w+\.)+(?=[A-Z]\w+:)")


def topic_of(fact: Fact) -> str:
    return fact.name.partition(".")[0]


def sources() -> list[str]:
    """The topics that tell failures. Each names the files that it misses."""
    topics = sorted(path.stem for path in _FOLDER.glob("*.toml"))
    return [topic for topic in topics if f"{topic}.missing" in sentences_of(topic)]


@cache
def _tables(topic: str) -> dict[str, Any]:
    return msgspec.toml.decode((_FOLDER / f"{topic}.toml").read_bytes(), type=dict)


@cache
def sentences_of(topic: str) -> dict[str, tuple[str, str]]:
    """By a fact's name, the label that it stands under and its sentence."""
    tables = {label: table for label, table in _tables(topic).items() if label != "advice"}
    return {f"{topic}.{key}": (label, text) for label, table in tables.items() for key, text in table.items()}


def advice_for(topic: str, cause: str, *, has_culprit: bool = True) -> list[str]:
    table = _tables(topic).get("advice", {})
    special = None if has_culprit else table.get(f"{cause}_without_a_culprit")
    return list(special or table.get(cause, ()))


def say(fact: Fact) -> str:
    return _FORMATTER.vformat(sentences_of(topic_of(fact))[fact.name][1], (), fact.values)


def label_of(fact: Fact) -> str:
    return sentences_of(topic_of(fact))[fact.name][0]


def said(facts: Iterable[Fact], label: str) -> list[str]:
    return [say(fact) for fact in facts if label_of(fact) == label]


def problems_of(facts: Iterable[Fact]) -> list[Problem]:
    return sorted({Problem(fact.file or "", say(fact)) for fact in facts})


class _Formatter(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        is_empty = value is None or (isinstance(value, str | list | Process) and value in ("", [], Process()))
        if format_spec.startswith("?"):
            return "" if is_empty else format_spec[1:].replace("_", text_of(value))
        match format_spec.partition(" "):
            case "", _, _:
                return text_of(value)
            case "list", _, noun:
                return listed(noun, value)
            case "count", _, noun:
                return counted(value, noun)
            case "join", _, word:
                return f" {word} ".join(map(text_of, value))
            case "each", _, text:
                return "".join(text + text_of(item) for item in value)
            case "or", _, text:
                return text if is_empty else text_of(value)
        if format_spec in _PLAIN_FORMATS:
            return _PLAIN_FORMATS[format_spec](value)
        one, is_choice, several = format_spec.partition("/")
        if is_choice:
            return one if len(value) == 1 else several
        return format(value, format_spec)


_FORMATTER = _Formatter()


def text_of(value: object) -> str:
    if isinstance(value, Fact):
        return say(value)
    if isinstance(value, Process):
        return name_of(value)
    if not isinstance(value, list):
        return str(value)
    if value and isinstance(value[0], Process):
        return names_of(value)
    return ", ".join(abridged(list(map(text_of, value)), _MAX_ITEMS))


def name_of(process: Process) -> str:
    if process.rank is not None:
        return f"rank {process.rank}"
    if process.group_rank is not None:
        return f"rank {process.group_rank} of {process.group or 'its group'}"
    if process.device is not None:
        return f"device {process.device}" + (f" of {process.server}" if process.server else "")
    if process.label or process.pid:
        return process.label or f"process {process.pid}"
    return f"host {process.host}" if process.host else "the job"


def names_of(processes: Sequence[Process]) -> str:
    ranks = {process.rank for process in processes if process.rank is not None}
    others = list(dict.fromkeys(name_of(process) for process in processes if process.rank is None))
    return ", ".join(([listed("rank", ranks)] if ranks else []) + abridged(others, 4))


def _quote(line: str) -> str:
    return " ".join(_CLUTTER.sub("", line).split()) or line


def _brief(line: str) -> str:
    text = _MODULES.sub("", _quote(line))
    return text if len(text) <= _MAX_BRIEF else f"{text[:_MAX_BRIEF].rsplit(maxsplit=1)[0]} ..."


def spans(numbers: Iterable[int]) -> str:
    """Such as "0-4, 6-7"; a long list is cut."""
    by_offset = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    parts = [[number for _, number in part] for _, part in by_offset]
    text = ", ".join(
        str(part[0]) if len(part) == 1 else f"{part[0]}-{part[-1]}" for part in parts[:_MAX_SPANS]
    )
    rest = sum(map(len, parts[_MAX_SPANS:]))
    return f"{text} and {rest} more" if rest else text


def listed(noun: str, numbers: Iterable[int]) -> str:
    """Such as "rank 5" or "ranks 0-4"."""
    numbers = list(numbers)
    return f"{noun} {numbers[0]}" if len(numbers) == 1 else f"{noun}s {spans(numbers)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def abridged(lines: Sequence[str], limit: int) -> list[str]:
    if len(lines) <= limit:
        return list(lines)
    return [*lines[: limit - 1], f"... and {len(lines) - limit + 1:,} more"]


def levels(**values: object) -> str:
    """Such as "device 0, step 1". A level that is `None` is left out."""
    return ", ".join(f"{level} {value}" for level, value in values.items() if value is not None)


def show_command(path: str) -> str:
    return f"gedump show {shlex.quote(path)}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return counted(round(seconds), "second")
    return (
        counted(round(seconds / 60), "minute") if seconds < 7200 else counted(round(seconds / 3600), "hour")
    )


def time(seconds: float) -> str:
    if seconds >= 999.5:
        return f"{seconds:,.0f} s"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{round(seconds * 1000, 3):.3g} ms"


def size(count: float) -> str:
    for unit in "bytes", "KiB", "MiB", "GiB":
        if abs(count) < 999.5 or unit == "GiB":
            break
        count /= 1024
    return f"{count:.3g} {unit}"


_PLAIN_FORMATS: dict[str, Callable[[Any], str]] = {
    "duration": duration,
    "time": time,
    "size": size,
    "quote": _quote,
    "brief": _brief,
}
