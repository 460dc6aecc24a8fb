"""`gedump.analyze`: load the job, run each diagnosis, and conclude."""

from __future__ import annotations

from dataclasses import dataclass, field

from gedump.diagnosis.collective_hang.diagnosis import diagnose_collectives
from gedump.diagnosis.conclusion import conclude
from gedump.diagnosis.crash.diagnosis import diagnose_logs, give_ranks_to_dumps, join_exceptions
from gedump.diagnosis.exceptions import diagnose_exceptions
from gedump.diagnosis.findings import Findings, Numeric
from gedump.diagnosis.mc2_hang.incidents import diagnose_hangs
from gedump.diagnosis.nan.diagnosis import Occurrence, diagnose_numerics
from gedump.diagnosis.nan.unchecked import unchecked_tensors
from gedump.job.job import Job
from gedump.job.loading import Shape, load_job, make_request
from gedump.job.selection import Globs, Numbers, Selection
from gedump.job.steps import Step
from gedump.records.base import Problem, Unread
from gedump.records.collectives import CallTrace
from gedump.records.mc2 import RankState
from gedump.storage.batch import Progress
from gedump.storage.walk import Paths, as_list
from gedump.storage.writing import AnyPath
from gedump.values.spots import bad_spots
from gedump.wording import counted


@dataclass
class Details:
    """The records behind some findings, which pictures are drawn from. They are no part of the JSON."""

    states: list[RankState] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    occurrences: list[Occurrence] = field(default_factory=list)
    workers: list[str] = field(default_factory=list)
    traces: list[CallTrace] = field(default_factory=list)


def details_of(findings: Findings) -> Details:
    """Empty for findings that were copied or decoded."""
    details: Details = vars(findings).get("_details") or Details()
    return details


def analyze(
    paths: Paths,
    *,
    rank_table: AnyPath | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    op: Globs = None,
    ignore: Globs = None,
    step: Numbers = None,
    rank: Numbers = None,
    dtype: object = None,
    shape: Shape = None,
) -> Findings:
    """Explains the files under one path or several. Unreadable files become `problems`.

    With the address of a Dask `scheduler`, the paths are those that its workers see.
    """
    roots, request, selection = as_list(paths), make_request(dtype, shape), Selection(op, ignore, step, rank)
    with load_job(roots, request, selection, rank_table, scheduler=scheduler, progress=progress) as job:
        findings = diagnose(job, roots[0])
        # On a cluster, the tensors stay on their hosts.
        if findings.verdict and scheduler is None:
            _add_spots(findings.verdict, details_of(findings).occurrences)
        return findings


def _add_spots(verdict: Numeric, occurrences: list[Occurrence]) -> None:
    own = (item.tensor for item in occurrences if item.finding.file == verdict.file and item.tensor)
    tensor = next(own, None)
    verdict.spots = bad_spots(tensor) if tensor else None


def diagnose(job: Job, root: str) -> Findings:
    """Reads no dump."""
    logs = diagnose_logs(job)
    has_ranks = give_ranks_to_dumps(job, logs.attempts)
    incidents = diagnose_hangs(job, ranks_are_logged=has_ranks)
    collectives = diagnose_collectives(job)
    numerics, occurrences = diagnose_numerics(job)
    problems, notes = unchecked_tensors(job._steps)
    findings = Findings(
        failures=logs.failures + collectives.failures,
        processes=max(logs.processes, collectives.processes),
        incidents=incidents,
        numerics=numerics,
        exceptions=diagnose_exceptions(job, incidents),
        problems=sorted(job.problems + problems),
        notes=job.notes + logs.notes + collectives.notes + notes,
        files=job.files,
        operators=len(job),
        ignored=job._ignored.total(),
        hosts=job.hosts,
    )
    join_exceptions(logs, findings.exceptions)
    if findings.exit_status == 1:
        _note_unsupported_files(findings, job)
    if findings.exit_status == 0 and not (findings.operators or findings.processes or incidents):
        why = (
            f"nothing is left after {job._selection}" if job._selection else "the files hold nothing to check"
        )
        findings.problems.append(Problem(root, why))
    findings.conclusion = conclude(findings)
    vars(findings)["_details"] = Details(
        job._of(RankState), job._steps, occurrences, job._workers, job._of(CallTrace)
    )
    return findings


def _note_unsupported_files(findings: Findings, job: Job) -> None:
    """Such a file means that something failed. That prevents an all-clear, but adds little to a finding."""
    skipped = {
        Problem(item.file.path, item.message) for item in job._of(Unread) if item.kind == "unsupported"
    }
    if skipped:
        findings.problems = [problem for problem in findings.problems if problem not in skipped]
        findings.notes.append(f"{counted(len(skipped), 'file')} skipped: {min(skipped).message}")
