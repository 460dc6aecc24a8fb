"""Where and when something happened, as far as folders and names tell."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone
from typing import Annotated, Literal, TypeAlias

import msgspec

MAX_RANK = 1 << 20
Rank: TypeAlias = Annotated[int, msgspec.Meta(ge=0, lt=MAX_RANK)]
YEARLESS = 1972
"""The year of a log's times if it states none. It is a leap year, and long before any NPU."""

_EPOCH = datetime(1970, 1, 1)
_YEAR_3000 = 32503680000 * 10**6


class Moment(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """A reading of a host's clock, in microseconds since 1970. Zero is unknown."""

    micros: int = 0
    clock: Literal["utc", "local"] = "utc"

    @staticmethod
    def of_stamp(digits: str, clock: Literal["utc", "local"]) -> Moment:
        """From YYYYMMDDhhmmss and any further digits. Digits that are no date give an unknown moment."""
        try:
            moment = datetime.fromisoformat("{}{}{}{}-{}{}-{}{}T{}{}:{}{}:{}{}".format(*digits))
        except (ValueError, IndexError):
            return Moment()
        fraction = int(digits[14:20].ljust(6, "0"))
        return Moment(max(0, (moment - _EPOCH) // timedelta(microseconds=1) + fraction), clock)

    def __bool__(self) -> bool:
        return 0 < self.micros < _YEAR_3000

    @property
    def seconds(self) -> float:
        return self.micros / 1e6

    @property
    def is_yearless(self) -> bool:
        return self.clock == "local" and self.micros < 10**14

    def time_of_day(self) -> str:
        return f"{_EPOCH + timedelta(microseconds=self.micros):%H:%M:%S}" if self else ""

    def iso(self) -> str | None:
        """Local time has no offset, since the files do not give the zone."""
        if not self or self.is_yearless:
            return None
        moment = _EPOCH + timedelta(microseconds=self.micros)
        return moment.replace(tzinfo=timezone.utc if self.clock == "utc" else None).isoformat("T", "seconds")


class Where(msgspec.Struct, frozen=True, gc=False):
    """A level that the files do not show is `None`."""

    root: str
    """The folder above the levels below, which tells hosts apart."""
    host: str
    """The name of `root` in reports."""
    run: str | None = None
    """The folder that is named after the time when the process started."""
    device: int | None = None
    rank: int | None = None
    model: str | None = None
    step: int | None = None
    aliases: tuple[str, ...] = ()

    @property
    def host_names(self) -> list[str]:
        """What a rank table may call the host."""
        return [*reversed(self.root.split("/")), *self.aliases]


class Process(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A process of the job, with whatever tells it from the others. It may have left no file."""

    rank: int | None = None
    """The global one."""
    host: str | None = None
    device: int | None = None
    pid: int | None = None
    server: str = ""
    """Its host's address."""
    label: str = ""
    """What its launcher calls it."""
    group: str = ""
    group_rank: int | None = None
    """Its rank in `group`, if nothing else is known of it."""


def natural_key(text: str) -> list[str | int]:
    """Sorts host2 before host10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]{1,18})", text))]
