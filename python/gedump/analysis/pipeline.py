"""`gedump.analyze`: find the dumps, summarize each, diagnose the summaries."""

from __future__ import annotations

from dataclasses import dataclass

from gedump.analysis.exceptions import link_exceptions
from gedump.analysis.findings import Findings
from gedump.analysis.hang.incidents import diagnose_hangs
from gedump.analysis.hang.summary import Snapshot
from gedump.analysis.numerics.diagnosis import Event, find_events, fold_events
from gedump.analysis.numerics.lanes import Lane, make_lanes, unchecked_tensors
from gedump.analysis.summaries import Summaries, summarize
from gedump.analysis.wording import counted
from gedump.errors import ArgumentError
from gedump.formats.files import AnyPath
from gedump.formats.rank_table import RankTable, read_rank_table
from gedump.formats.tree import Paths, Problem, Progress, as_list, find_dumps


@dataclass
class Analysis:
    """The findings, and the records behind them that pictures are drawn from."""

    findings: Findings
    snapshots: list[Snapshot]
    lanes: list[Lane]
    events: list[Event]


def analyze(
    paths: Paths,
    *,
    rank_table: AnyPath | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Findings:
    """Explains the dumps under one path or several. Unreadable files become `problems`.

    With the address of a Dask `scheduler`, the paths are those that its workers see.
    """
    return run_analysis(paths, rank_table, scheduler, progress).findings


def run_analysis(
    paths: Paths, rank_table: AnyPath | None, scheduler: str | None, progress: Progress | None
) -> Analysis:
    table = read_rank_table(rank_table) if rank_table else None
    if not (roots := as_list(paths)):
        raise ArgumentError("no paths were given")
    if scheduler is None:
        problems: list[Problem] = []
        dumps = find_dumps(roots, problems)
        summaries = summarize(dumps, progress, unlisted=problems)
    else:
        from gedump.analysis.cluster.dispatch import summarize_on_cluster

        summaries = summarize_on_cluster(scheduler, roots, progress)
    if not summaries.files and not summaries.problems:
        summaries.problems = [Problem(root, _why_empty(root)) for root in roots]
    return diagnose(summaries, table)


def _why_empty(root: str) -> str:
    is_archive = root.endswith((".tar", ".gz", ".tgz", ".xz", ".zip"))
    return "no dumps found" + "; unpack the archive first" * is_archive


def diagnose(summaries: Summaries, table: RankTable | None) -> Analysis:
    """Reads no file."""
    problems = list(summaries.problems)
    incidents = diagnose_hangs(summaries.snapshots, table)
    lanes = make_lanes(summaries.runs, summaries.places, problems)
    events = find_events(lanes, summaries.overflows, summaries.places)
    findings = Findings(
        incidents=incidents,
        numerics=fold_events(events),
        exceptions=link_exceptions(summaries.exceptions, summaries.snapshots, incidents),
        notes=summaries.notes + unchecked_tensors(lanes, problems),
        files=summaries.files,
        operators=sum(len(lane.runs) for lane in lanes),
    )
    # Such a file means that something failed, so without a finding there is no all-clear.
    if summaries.unsupported and findings.exit_status == 1:
        first = min(summaries.unsupported)
        findings.notes.append(f"{counted(len(summaries.unsupported), 'file')} skipped: {first.message}")
    else:
        problems += summaries.unsupported
    findings.problems = sorted(problems)
    return Analysis(findings, summaries.snapshots, lanes, events)
