"""What an analysis returns. These structs are the JSON output, key for key."""

from __future__ import annotations

from typing import Literal, TypeAlias

import msgspec

from gedump.formats.tree import Problem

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
NumericKind: TypeAlias = Literal["nan", "inf", "saturation", "overflow_record"]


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
    rank_source: Literal["payload", "rank_table", "assumed"]
    notes: list[str]
    stage_names: list[str]
    ranks: list[Rank]

    def __repr__(self) -> str:
        return f"<Incident {self.kind}: {self.operator}, culprits {self.culprit_ranks}, stage {self.stage}>"


class TensorStatistics(msgspec.Struct, kw_only=True):
    """Extremes, mean and norm cover the finite values. What the file cannot tell is null."""

    role: str
    index: int
    dtype: str
    shape: list[int]
    count: int | None = None
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    l2_norm: float | None = None
    nan: int | None = None
    pos_inf: int | None = None
    neg_inf: int | None = None
    at_limit: int | None = None


class Numeric(msgspec.Struct, kw_only=True):
    """Where bad values began. The place is that of the earliest occurrence."""

    kind: NumericKind
    benign: bool = False
    op_name: str | None
    """Null for an overflow record whose operator left no file."""
    op_type: str | None
    file: str
    source: Literal["operator", "outside"] = "operator"
    """With "outside", the operator only received the values and is not to blame."""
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

    def __repr__(self) -> str:
        return f"<Numeric {'benign ' * self.benign}{self.kind} in {self.op_name}, from the {self.source}>"


class Argument(msgspec.Struct, kw_only=True):
    arg_index: int | None
    kind: str
    dtype: str | None
    shape: list[int]
    size: int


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

    def __repr__(self) -> str:
        return f"<ExceptionReport device {self.device}, stream {self.stream_id}, task {self.task_id}>"


class Findings(msgspec.Struct, kw_only=True):
    """The output of `gedump analyze --json`."""

    schema: Literal[1] = 1
    incidents: list[Incident] = []
    numerics: list[Numeric] = []
    exceptions: list[ExceptionReport] = []
    problems: list[Problem] = []
    notes: list[str] = []
    files: int = 0
    """The dumps that were found, readable or not."""
    operators: int = 0
    """The executions of operators whose values were checked."""

    @property
    def verdict(self) -> Numeric | None:
        """The first numeric finding that is not benign."""
        return next((finding for finding in self.numerics if not finding.benign), None)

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
        kinds = {incident.kind for incident in self.incidents}
        if kinds - {"healthy", "undecided"} or self.verdict or self.exceptions:
            return 1
        return 2 if self.problems or "undecided" in kinds else 0
