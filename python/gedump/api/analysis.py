"""`gedump.analyze`: load the files, split them into runs, diagnose each, and rank what was found."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from typing import Any

from gedump.diagnosis.diagnoses import diagnose
from gedump.diagnosis.finding import Finding, Level
from gedump.diagnosis.nan.details import Repeats
from gedump.diagnosis.ranking import ranked
from gedump.job.loading import Shape, make_request
from gedump.job.runs import split_into_runs
from gedump.job.selection import Globs, Numbers, Selection
from gedump.job.sources import load_store
from gedump.records.tensor import Tensor
from gedump.report.analysis.findings import findings_of
from gedump.report.results import Findings
from gedump.report.tensors import spots_of
from gedump.storage.batch import Progress
from gedump.storage.walk import Paths, as_list
from gedump.storage.writing import AnyPath
from gedump.values.spots import bad_spots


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
    filters = {"op": op, "ignore": ignore, "step": step, "rank": rank}
    return examine(
        paths,
        rank_table=rank_table,
        scheduler=scheduler,
        progress=progress,
        dtype=dtype,
        shape=shape,
        **filters,
    )()


def examine(
    paths: Paths,
    *,
    rank_table: AnyPath | None,
    scheduler: str | None,
    progress: Progress | None,
    dtype: object,
    shape: Shape,
    **filters: Any,
) -> Callable[[], Findings]:
    """Reads the files once. The result tells what was found, in the language of that moment."""
    roots, request, selection = as_list(paths), make_request(dtype, shape), Selection(**filters)
    with closing(
        load_store(roots, request, selection, rank_table, scheduler=scheduler, progress=progress)
    ) as store:
        runs = split_into_runs(store)
        found = list(diagnose(runs))
        _add_clock_speeds(found, is_here=scheduler is None)
        # On a cluster, the tensors stay on their hosts.
        tensor = _first_bad_tensor(found) if scheduler is None else None
        places = bad_spots(tensor) if tensor else None

    def tell() -> Findings:
        findings = findings_of(found, ranked(found), store, runs, roots[0])
        if findings.verdict:
            findings.verdict.spots = spots_of(places)
        return findings

    return tell


def _add_clock_speeds(found: list[Finding], *, is_here: bool) -> None:
    """A text export has them in its largest file, so that is read only for a card that is to blame."""
    for finding in found:
        if finding.times and finding.rule == "slow_card":
            from gedump.diagnosis.slow.evidence import card_and_equal, clock_speeds
            from gedump.formats.profiles.profile_file import load_clock_speed

            pair = card_and_equal(finding.times, finding.culprits)
            for profile in pair if is_here else ():
                load_clock_speed(profile)
            finding.facts += clock_speeds(*pair)


def _first_bad_tensor(found: list[Finding]) -> Tensor | None:
    faults = (item.details for item in found if item.level is Level.BAD_VALUE)
    return next((details.occurrences[0].tensor for details in faults if isinstance(details, Repeats)), None)
