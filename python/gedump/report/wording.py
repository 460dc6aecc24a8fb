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
    {role:word}           a text from a record or a table, such as "input", in the reader's language
    {group:short}         a communicator, without the address and most of the time in its name

`phrase` fills a sentence that the report's own code holds.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import groupby
from string import Formatter
from typing import Any

import msgspec

from gedump.records.base import Problem
from gedump.records.facts import Fact
from gedump.records.where import Process
from gedump.tables import table_text
from gedump.translation import N_, fill, joined, tr

_FOLDER = os.path.join(os.path.dirname(__file__), "sentences")
_MAX_SPANS = 8
_MAX_ITEMS = 8
_MAX_BRIEF = 140
# What CANN puts around a message: the source file, thread, function, pid and time, and a core's registers.
_CLUTTER = re.compile(
    r"^\s*\[[\w./]+:\d+\]\s*(\[\d+\]|\d+ (\w+:)?)?\s*(\[\w+\]\[\w+\])?|\[FUNC:.*"
    r"| ?\[PID: ?\d+\] [\d:.-]{20,}( \(E\w+\))?|, serial number is \d+|, dump info:.*"
)
_GENERATED_NAME = re.compile(r"[\da-fA-F.:]+%\S+_\d+_\d+_\d*(\d{6})")
_LEVELS = {
    "host": N_("host {value}"),
    "run": N_("run {value}"),
    "rank": N_("rank {value}"),
    "pid": N_("pid {value}"),
    "device": N_("device {value}"),
    "model": N_("model {value}"),
    "step": N_("step {value}"),
    "execution": N_("execution {value}"),
    "stream": N_("stream {value}"),
    "task": N_("task {value}"),
}
_WORDS = (
    N_("mine"),
    N_("golden"),
    N_("stream"),
    N_("task"),
    N_("data"),
    N_("overflow"),
    N_("exception"),
    N_("arrays"),
    N_("buffer"),
    N_("No such file or directory"),
    N_("Permission denied"),
)
"""Records and the system's errors hold these in English, and only the catalogue needs the list."""
_MODULES = re.compile(r"^(\w+\.)+(?=[A-Z]\w+:)")


def topic_of(fact: Fact) -> str:
    return fact.name.partition(".")[0]


def sources() -> list[str]:
    """The topics that can be the `source` of a failure."""
    topics = sorted(name.removesuffix(".toml") for name in os.listdir(_FOLDER))
    return [topic for topic in topics if _document(topic).get("is_source")]


@cache
def _document(topic: str) -> dict[str, Any]:
    return msgspec.toml.decode(table_text(os.path.join(_FOLDER, f"{topic}.toml")), type=dict)


def tables_of(topic: str) -> dict[str, dict[str, Any]]:
    return {label: table for label, table in _document(topic).items() if label != "is_source"}


@cache
def sentences_of(topic: str) -> dict[str, tuple[str, str]]:
    """By a fact's name, the label that it stands under and its sentence."""
    tables = {label: table for label, table in tables_of(topic).items() if label != "advice"}
    return {f"{topic}.{key}": (label, text) for label, table in tables.items() for key, text in table.items()}


def advice_for(topic: str, cause: str, *, has_culprit: bool = True) -> list[str]:
    table = tables_of(topic).get("advice", {})
    special = None if has_culprit else table.get(f"{cause}_without_a_culprit")
    return list(map(tr, special or table.get(cause, ())))


def phrase(sentence: str, /, **values: object) -> str:
    return fill(_FORMATTER, tr(sentence), values)


def say(fact: Fact) -> str:
    return phrase(sentences_of(topic_of(fact))[fact.name][1], **fact.values)


def commas(parts: Iterable[str | None]) -> str:
    """Empty parts are left out."""
    return tr(", ").join(filter(None, parts))


def label_of(fact: Fact) -> str:
    return sentences_of(topic_of(fact))[fact.name][0]


def said(facts: Iterable[Fact], label: str) -> list[str]:
    return [say(fact) for fact in facts if label_of(fact) == label]


def problems_of(facts: Iterable[Fact]) -> list[Problem]:
    return sorted({Problem(fact.file or "", say(fact)) for fact in facts})


def with_details(text: str, *details: str | None) -> str:
    return phrase("{text}{details:? (_)}", text=text, details=commas(details))


class _Formatter(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        is_empty = value is None or (isinstance(value, str | list | Process) and value in ("", [], Process()))
        if format_spec.startswith("?"):
            before, _, after = format_spec[1:].partition("_")
            return "" if is_empty else joined([before, text_of(value), after])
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
    return commas(abridged(list(map(text_of, value)), _MAX_ITEMS))


def name_of(process: Process) -> str:
    if process.rank is not None:
        return f"rank {process.rank}"
    if process.group_rank is not None:
        return phrase("rank {rank} of {group:or its group}", rank=process.group_rank, group=process.group)
    if process.device is not None:
        return phrase("device {device}{server:? of _}", device=process.device, server=process.server)
    if process.label or process.pid:
        return process.label or tr("process {pid}", pid=process.pid)
    return levels(host=process.host) if process.host else tr("the job")


def names_of(processes: Sequence[Process]) -> str:
    ranks = {process.rank for process in processes if process.rank is not None}
    others = list(dict.fromkeys(name_of(process) for process in processes if process.rank is None))
    if len(others) + bool(ranks) > 1:
        others = [tr("a process without a name") if name == name_of(Process()) else name for name in others]
    return commas(([listed("rank", ranks)] if ranks else []) + abridged(others, 4))


def _quote(line: str) -> str:
    return " ".join(_CLUTTER.sub("", line).split()) or line


def _brief(line: str) -> str:
    text = _MODULES.sub("", _quote(line))
    return text if len(text) <= _MAX_BRIEF else f"{text[:_MAX_BRIEF].rsplit(maxsplit=1)[0]} ..."


def _short(group: str | None) -> str:
    generated = _GENERATED_NAME.fullmatch(group or "")
    return tr("communicator ...{ending}", ending=generated[1]) if generated else group or ""


def spans(numbers: Iterable[int]) -> str:
    """Such as "0-4, 6-7"; a long list is cut."""
    by_offset = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    parts = [[number for _, number in part] for _, part in by_offset]
    text = ", ".join(
        str(part[0]) if len(part) == 1 else f"{part[0]}-{part[-1]}" for part in parts[:_MAX_SPANS]
    )
    rest = sum(map(len, parts[_MAX_SPANS:]))
    return tr("{some} and {count} more", some=text, count=rest) if rest else text


def listed(noun: str, numbers: Iterable[int]) -> str:
    """Such as "rank 5" or "ranks 0-4"."""
    numbers = list(numbers)
    return f"{noun} {numbers[0]}" if len(numbers) == 1 else f"{_plural(noun)} {spans(numbers)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else _plural(noun)}"


def _plural(noun: str) -> str:
    return tr("{noun}s", noun=noun)


def abridged(lines: Sequence[str], limit: int) -> list[str]:
    if len(lines) <= limit:
        return list(lines)
    return [*lines[: limit - 1], tr("... and {count:,} more", count=len(lines) - limit + 1)]


def levels(**values: object) -> str:
    """Such as "device 0, step 1". A level that is `None` is left out."""
    return commas(tr(_LEVELS[level], value=value) for level, value in values.items() if value is not None)


def show_command(path: str) -> str:
    return f"gedump show {shlex.quote(path)}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return phrase("{count:count second}", count=round(seconds))
    if seconds < 7200:
        return phrase("{count:count minute}", count=round(seconds / 60))
    return phrase("{count:count hour}", count=round(seconds / 3600))


def time(seconds: float) -> str:
    if seconds >= 999.5:
        return f"{seconds:,.0f} s"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{round(seconds * 1000, 3):.3g} ms"


def size(count: float) -> str:
    for unit in tr("bytes"), "KiB", "MiB", "GiB":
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
    "word": lambda value: tr(text_of(value)),
    "short": _short,
}
