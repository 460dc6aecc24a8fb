"""What an analysis returns. These structs are the JSON output, key for key."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import TYPE_CHECKING, Literal, TypeAlias

import msgspec

from gedump.diagnosis.finding import Curve, NumericKind
from gedump.job.steps import Step
from gedump.records.base import Problem
from gedump.records.collectives import CallTrace
from gedump.records.history import History
from gedump.records.mc2 import RankState
from gedump.records.spots import Example
from gedump.records.statistics import TensorStatistics

if TYPE_CHECKING:
    from gedump.diagnosis.nan.occurrences import Occurrence

IncidentKind: TypeAlias = Literal[
    "stuck_core",
    "stuck_rank",
    "execution_behind",
    "missing_rank",
    "parameter_mismatch",
    "no_straggler",
    "healthy",
    "undecided",
]


class Citation(msgspec.Struct):
    """A claim, and the place that shows it."""

    text: str
    file: str | None = None
    line: int | None = None


class Spots(msgspec.Struct):
    summary: str
    examples: list[Example]
    map: list[str]
    """The tensor as rows by channels, shrunk. A cell is "#" if it holds any of the values, and else "."."""


class Conclusion(msgspec.Struct, kw_only=True):
    """The one answer that leads a report."""

    cause: str
    """Later releases may add causes."""
    headline: str
    certainty: Literal["shown", "inferred", "unknown"]
    culprit_ranks: list[int] = []
    """Global ranks where those are known. Empty if no rank is to blame, or if none can be told."""
    culprit_hosts: list[str] = []
    culprit_devices: list[int] = []
    op_name: str | None = None
    evidence: list[Citation] = []
    advice: list[str] = []
    rule: str = ""
    """The name of the rule that decided. A later release may rename it."""

    def __repr__(self) -> str:
        return f"<Conclusion {self.cause}: {self.headline}>"


class Rank(msgspec.Struct, kw_only=True):
    """Where one rank of an incident is. A rank that left no file has only its numbers."""

    rank: int | None
    global_rank: int | None = None
    host: str | None = None
    device: int | None = None
    file: str | None = None
    execution: int | None = None
    stage: str | None = None
    core_stages: list[int] = []
    """For each core an index into the incident's `stage_names`, or -1 if it has not started."""
    waits_for: list[int] = []


class Incident(msgspec.Struct, kw_only=True):
    """One launch of an MC2 operator across an expert-parallel group."""

    kind: IncidentKind
    culprit_ranks: list[int]
    culprit_cores: dict[str, list[int]]
    stage: str | None
    world_size: int
    evidence: list[str]
    operator: str
    soc: str | None
    execution: int
    time: str | None
    rank_source: Literal["payload", "rank_table", "assumed", "logs"]
    notes: list[str]
    stage_names: list[str]
    ranks: list[Rank]
    suspect_ranks: list[int] = []
    """Where no culprit can be told, the ranks among which it is."""

    def __repr__(self) -> str:
        return f"<Incident {self.kind}: {self.operator}, culprits {self.culprit_ranks}, stage {self.stage}>"


class Numeric(msgspec.Struct, kw_only=True):
    """Where bad values began. The place is that of the earliest occurrence."""

    kind: NumericKind
    benign: bool = False
    op_name: str | None
    """Null for an overflow record whose operator left no file."""
    op_type: str | None
    file: str
    source: Literal["operator", "outside", "unknown"] = "operator"
    """With "outside", the operator only received the values. With "unknown", that may be so."""
    evidence: list[str] = []
    linked_by: Literal["address", "order", "task_id"] = "order"
    spread: int = 0
    """How many later operators inherited the values."""
    last_affected: str | None = None
    host: str
    device: int | None
    model: str | None
    step: int | None
    repeats: int = 0
    """The further occurrences that this entry stands for."""
    devices: list[int]
    steps: list[int]
    tensors: list[TensorStatistics]
    record_file: str | None = None
    causes: list[str] = []
    run: str | None = None
    rank: int | None = None
    """Null unless a folder's name or a rank table gives it."""
    time: str | None = None
    hosts: list[str] = []
    """Those of all occurrences, as with `devices` and `steps`."""
    first_ranks: list[int] = []
    """The ranks that have it in its first step, where they are known."""
    is_weight: bool = False
    """Whether the values came from outside in one of the operator's weights."""
    site: str | None = None
    """The user's line of code."""
    spots: Spots | None = None
    """Only the verdict has them."""

    def __repr__(self) -> str:
        kind = f"benign {self.kind}" if self.benign else self.kind
        return f"<Numeric {kind} in {self.op_name}, from the {self.source}>"


class Argument(msgspec.Struct, kw_only=True):
    """What a kernel was given."""

    arg_index: int | None
    kind: str
    dtype: str | None
    shape: list[int]
    size: int
    inferred_dtype: str | None = None
    """For an argument without `dtype`, if all of the report's `kernels` agree on it."""


class ExceptionReport(msgspec.Struct, kw_only=True):
    """A task that failed on the device."""

    file: str
    host: str
    device: int | None
    stream_id: int | None
    task_id: int | None
    op_name: str | None
    op_type: str | None
    arguments: list[Argument]
    tiling_size: int | None
    dfx_message: str
    incident: int | None = None
    """The index of the incident of the same task."""
    failure: int | None = None
    """The index of the failure whose log tells of the same task."""
    rank: int | None = None
    time: str | None = None
    """Without an offset, it is the host's local time."""
    like: int | None = None
    """The index of the latest report with the same arguments, unless this is that one."""
    kernels: list[str] = []
    """The kernels, described beside the dump, that fit its arguments. They are inferred."""
    oddities: list[str] = []
    """What looks wrong in the arguments."""

    def __repr__(self) -> str:
        return f"<ExceptionReport device {self.device}, stream {self.stream_id}, task {self.task_id}>"


class Member(msgspec.Struct, kw_only=True, gc=False):
    """A process in a failure. One that left no file has only what others say of it."""

    name: str
    """As the report calls it, such as "rank 5"."""
    state: Literal["faulted", "waiting", "silent", "absent"]
    is_culprit: bool = False
    rank: int | None = None
    host: str | None = None
    device: int | None = None
    pid: int | None = None
    seconds: float | None = None
    """When it failed or gave up, counted from the failure's first event, on its own host's clock."""
    what: str = ""


class WaitLink(msgspec.Struct):
    """One step of the chain that leads to a culprit."""

    waiters: str
    awaited: str
    place: str


class Failure(msgspec.Struct, kw_only=True):
    """A failed job, as its logs, its recorded collectives, its profiles or `check` tell it."""

    source: str
    """The topic of its sentences. Later releases may add sources."""
    conclusion: Conclusion
    culprit: str
    """The answer in words."""
    time: str | None = None
    details: dict[str, list[str]] = {}
    """What is known of the fault, under labels such as "Kernel"."""
    missing_ranks: list[int] = []
    """Those without files."""
    members: list[Member] = []
    waits: list[WaitLink] = []
    suspect_ranks: list[int] = []
    """Where no culprit can be told, the ranks among which it is."""
    spots: Spots | None = None
    """Where a wrong operator's wrong values are."""

    def __repr__(self) -> str:
        return f"<Failure {self.conclusion.cause}: {self.conclusion.headline}>"


class RankStep(msgspec.Struct, kw_only=True):
    """How one rank spends a step, in seconds, on average."""

    rank: int
    stage: int
    """Ranks with the same number were compared with each other."""
    source: Literal["profile", "host"]
    compute: float
    """In the host's times, it is all time but the waiting."""
    waiting: float
    idle: float


class Extras(msgspec.Struct):
    """What only text and pictures show. It is no part of the JSON."""

    states: list[RankState] = []
    traces: list[CallTrace] = []
    steps: dict[Step, list[Occurrence]] = {}
    """Those with findings come first."""
    workers: list[str] = []
    curves: list[Curve] = []
    histories: list[History] = []
    """Those of the run that leads the report."""
    marks: list[tuple[int, str]] = []
    """The steps of that run's findings, each with its caption."""
    is_led_by_history: bool = False
    """Whether the conclusion is a fault in a history. A bad value of a module then came later."""
    all_clears: list[str] = []
    """The headlines of the latest run's diagnoses that found nothing."""
    wait_rows: dict[int, list[WaitLink]] = {}
    """By the index of a failure, its waits with one row for each place."""
    earlier_failures: set[int] = msgspec.field(default_factory=set)
    """The indexes of the `failures` of runs before that of the conclusion."""


class Findings(msgspec.Struct, kw_only=True, dict=True):
    """The output of `gedump analyze --json`."""

    schema: Literal[1] = 1
    conclusion: Conclusion | None = None
    """Null exactly when nothing is wrong."""
    failures: list[Failure] = []
    """Those of logs, then those of recorded collectives. In each, the latest first."""
    incidents: list[Incident] = []
    numerics: list[Numeric] = []
    exceptions: list[ExceptionReport] = []
    rank_steps: list[RankStep] = []
    """Empty unless the speed of the ranks was compared."""
    problems: list[Problem] = []
    notes: list[str] = []
    files: int = 0
    """The dumps that were found, readable or not."""
    operators: int = 0
    """The executions of operators whose values were checked."""
    processes: int = 0
    """Those whose logs or recorded collectives were checked."""
    ignored: int = 0
    """The other files."""
    hosts: list[str] = []
    """Those whose files were read."""
    lead: tuple[str, int] | None = None
    """The list and the index of the finding that `conclusion` tells, such as ["incidents", 0]."""

    @cached_property
    def extras(self) -> Extras:
        """Empty for findings that were built from their fields."""
        return Extras()

    def __copy__(self) -> Findings:
        twin = msgspec.structs.replace(self)
        twin.extras = self.extras
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Findings:
        twin = Findings(**copy.deepcopy(msgspec.structs.asdict(self), memo))
        twin.extras = self.extras
        return twin

    @property
    def verdict(self) -> Numeric | None:
        """The first numeric finding that is not benign."""
        return next((finding for finding in self.numerics if not finding.benign), None)

    def shown_host(self, host: str) -> str | None:
        """`None` if only one was read, since a lone folder is seldom named after its host."""
        return host if len(self.hosts) > 1 else None

    def __repr__(self) -> str:
        lists = {
            name: len(getattr(self, name)) for name in ("incidents", "numerics", "exceptions", "problems")
        }
        return (
            f"<Findings in {self.files} files: {', '.join(f'{size} {name}' for name, size in lists.items())}>"
        )

    @property
    def exit_status(self) -> int:
        """0 if all is well, 1 if something is wrong with the job, 2 if the files cannot tell."""
        kinds: set[str] = {incident.kind for incident in self.incidents}
        kinds |= {failure.conclusion.cause for failure in self.failures}
        if kinds - {"healthy", "undecided", "unfinished"} or self.verdict or self.exceptions:
            return 1
        return 2 if self.problems or kinds - {"healthy"} else 0
