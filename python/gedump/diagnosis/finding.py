"""The only thing that a diagnosis returns."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import IntEnum, auto
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias, TypeVar

import msgspec

from gedump.diagnosis.waits import Wait
from gedump.records.facts import Fact
from gedump.records.series import Reading, Series
from gedump.records.spots import Places
from gedump.records.where import Moment, Process

if TYPE_CHECKING:
    from gedump.job.timing.step_times import StepTimes

Certainty: TypeAlias = Literal["shown", "inferred", "unknown"]
NumericKind: TypeAlias = Literal["nan", "inf", "saturation", "overflow_record"]
State: TypeAlias = Literal["faulted", "waiting", "silent", "absent"]
_Evidence = TypeVar("_Evidence")


class Level(IntEnum):
    """How much a finding explains, the most first."""

    OWN_FAULT = auto()
    KERNEL_HANG = auto()
    """MC2 kernels bypass the Flight Recorder, so a rank that waits in one looks late there."""
    HANG = auto()
    HANG_WITHOUT_CULPRIT = auto()
    BAD_VALUE = auto()
    TIMEOUT = auto()
    """A log shows less of who waits for whom than a dump does."""
    SYMPTOM = auto()
    FAILED_TASK = auto()
    """A task that waits for a peer fails too."""
    UNDECIDED = auto()
    SLOW = auto()
    """It is behind every fault, even behind one of an earlier run."""
    UNFINISHED = auto()
    """Any failure explains it, so beside one it becomes a note."""
    HARMLESS = auto()
    """From here on, a finding is no failure."""
    NOTE = auto()
    UNCHECKED = auto()
    """Its fact is a problem, which prevents an all-clear."""


class Ending(NamedTuple):
    """A process's part in a failure."""

    process: Process
    state: State
    at: Moment = Moment()
    what: Fact | str = ""


class Curve(NamedTuple):
    series: Series
    fault: Reading | None
    """Where the fault begins, in this series or another of the same file."""


class Finding(msgspec.Struct, kw_only=True, eq=False):
    cause: str
    level: Level
    headline: Fact | None = None
    """`None` if there are `details`, which the report makes it from."""
    certainty: Certainty = "unknown"
    facts: list[Fact] = []
    culprits: list[Process] = []
    suspects: list[Process] = []
    victims: list[Process] = []
    """They only wait for the culprits."""
    operator: str | None = None
    answer: Fact | None = None
    """The culprit in words, if that is more than its processes."""
    at: Moment = Moment()
    file: str | None = None
    """It shows the facts that have no file of their own."""

    may_be_victims: bool = False
    """Whether its culprits would look the same if they only waited for another rank."""
    may_follow: Level | None = None
    """A finding of that level in the same run would explain this one."""
    is_part_of: Callable[[Finding], bool] | None = None
    """If another failure of its run fits, that one gets its facts, and this one is dropped."""
    step: int | None = None
    """The one in which it began, as `watch` counts them."""
    comes_from_the_loss: bool = False
    """Whether its values entered the model with the backward pass."""
    explains: list[str] = []
    """The exception dumps of its tasks."""

    endings: list[Ending] = []
    waits: list[Wait[Process]] = []
    missing_ranks: list[int] = []
    curves: list[Curve] = []
    times: StepTimes | None = None
    """Those that it judges, whether it is a failure or an all-clear."""
    places: Places | None = None
    """Those of the wrong values in a tensor."""
    details: object = None
    """For a kind of finding that has a list of its own in the JSON."""

    rule: str = ""
    """Set by `first_that_applies`. By default, it is the name of the diagnosis."""
    age: int = 0
    """That of its run. Set by `diagnose`."""


def first_that_applies(
    rules: Iterable[Callable[[_Evidence], Finding | None]], evidence: _Evidence
) -> Finding | None:
    for rule in rules:
        if finding := rule(evidence):
            finding.rule = rule.__name__
            return finding
    return None


def note(fact: Fact) -> Finding:
    return Finding(cause="", level=Level.NOTE, facts=[fact])


def all_clear(fact: Fact, headline: Fact | None = None) -> Finding:
    """A note that says what was checked. Files that nothing has checked never give exit status 0."""
    return Finding(cause="healthy", level=Level.NOTE, facts=[fact], headline=headline)


def unchecked(fact: Fact) -> Finding:
    return Finding(cause="", level=Level.UNCHECKED, facts=[fact])
