"""The only code that compares times. Each host has its own clock, and a time may be unknown."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import TypeVar

from gedump.records.base import Record
from gedump.records.logs import LogStream
from gedump.records.where import YEARLESS, Moment

SAME_RUN_SECONDS = 3600
"""On one clock, files of one kind that are further apart belong to different runs."""
CLOCK_SKEW_SECONDS = 27 * 3600
"""The clocks of two hosts may differ by this much, since time zones span 26 hours."""
MAX_ZONE_SECONDS = 14 * 3600
"""How far local time may be from UTC."""
_STALE_SECONDS = 300
_LEAP_YEAR_MICROS = 366 * 86400 * 10**6
_YEARLESS_JULY = Moment.of_stamp(f"{YEARLESS}0701000000", "local")
_UNKNOWN = 1 << 62
_T = TypeVar("_T")
_R = TypeVar("_R", bound=Record)


def order(moment: Moment) -> int:
    """A key that sorts the earliest first, and unknown times last."""
    return moment.micros or _UNKNOWN


def earliest(moments: Iterable[Moment]) -> Moment:
    """Of those with a year, if any has one."""
    return min(
        filter(None, moments), key=lambda moment: (moment.is_yearless, moment.micros), default=Moment()
    )


def latest(moments: Iterable[Moment]) -> Moment:
    return max(filter(None, moments), key=order, default=Moment())


def latest_first(items: Iterable[_T], time_of: Callable[[_T], Moment], *, exactly: bool = False) -> list[_T]:
    """Unless `exactly`, those of one second keep their order, since devices write at the same moment."""
    unit = 1 if exactly else 10**6
    return sorted(items, key=lambda item: -(time_of(item).micros // unit))


def seconds_between(first: Moment, second: Moment) -> float | None:
    """`None` if either is unknown, or if only one has a year."""
    if first and second and first.is_yearless == second.is_yearless:
        return second.seconds - first.seconds
    return None


def delay(first: Moment, second: Moment) -> float:
    """In seconds. It is 0 where the clocks cannot tell."""
    return seconds_between(first, second) or 0


def in_the_year_of(moment: Moment, other: Moment) -> Moment:
    """Gives a time without a year the year that puts it nearest to `other`."""
    if not (moment and other) or not moment.is_yearless or other.is_yearless:
        return moment
    epoch = datetime(1970, 1, 1)
    own, year = (
        epoch + timedelta(microseconds=moment.micros),
        (epoch + timedelta(microseconds=other.micros)).year,
    )
    dated = (Moment.of_stamp(f"{near}{own:%m%d%H%M%S%f}", "local") for near in (year - 1, year, year + 1))
    return min(dated, key=lambda item: abs(item.micros - other.micros))


def is_before(first: Moment, second: Moment, by_more_than: float = 0) -> bool:
    """Whether one clock shows it."""
    gap = seconds_between(first, second)
    return gap is not None and gap > by_more_than


def distance(one: Moment, other: Moment) -> float:
    """In seconds. It is 0 where the clocks cannot tell the two apart."""
    return abs(seconds_between(one, other) or 0)


def distance_to_span(moment: Moment, start: Moment, end: Moment) -> float:
    return max(0, seconds_between(moment, start) or 0, seconds_between(end, moment) or 0)


def put_december_before_january(streams: Sequence[LogStream]) -> None:
    """Times without a year that lie over half a year apart are on both sides of New Year."""
    moments = (at for stream in streams for at in (stream.at, *(event.last_at for event in stream.events)))
    yearless = [at.micros for at in moments if at and at.is_yearless]
    if not yearless or max(yearless) - min(yearless) <= _LEAP_YEAR_MICROS / 2:
        return
    for stream in streams:
        stream.at, stream.last_activity = _before_january(stream.at), _before_january(stream.last_activity)
        for event in stream.events:
            event.at, event.last_at = _before_january(event.at), _before_january(event.last_at)


def _before_january(moment: Moment) -> Moment:
    if moment.is_yearless and moment.micros >= _YEARLESS_JULY.micros:
        return Moment(moment.micros - _LEAP_YEAR_MICROS, "local")
    return moment


def bursts(records: Iterable[_R]) -> list[list[_R]]:
    """Cuts where nothing was written for an hour. The earliest comes first."""
    ordered = sorted(records, key=lambda record: record.at.micros)
    found = [ordered[:1]] if ordered else []
    for previous, record in pairwise(ordered):
        if record.at.seconds - previous.at.seconds > SAME_RUN_SECONDS:
            found.append([])
        found[-1].append(record)
    return found


def stale(records: Sequence[_R]) -> list[_R]:
    """Those that are minutes older than most."""
    from statistics import median

    usual = median(record.at.seconds for record in records)
    return [record for record in records if record.at and usual - record.at.seconds >= _STALE_SECONDS]
