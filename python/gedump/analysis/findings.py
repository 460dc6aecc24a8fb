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


class Findings(msgspec.Struct, kw_only=True):
    """The output of `gedump analyze --json`."""

    schema: Literal[1] = 1
    incidents: list[Incident] = []
    numerics: list[None] = []
    exceptions: list[None] = []
    problems: list[Problem] = []
    notes: list[str] = []
    files: int = 0
    """The dumps that were found, readable or not."""

    @property
    def exit_status(self) -> int:
        """0 if all is well, 1 if something is wrong with the job, 2 if the files cannot tell."""
        kinds = {incident.kind for incident in self.incidents}
        if kinds - {"healthy", "undecided"}:
            return 1
        return 2 if self.problems or "undecided" in kinds else 0
