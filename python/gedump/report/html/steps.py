"""The geometry of each rank's step: compute, waiting and idle time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean

from markupsafe import Markup

from gedump.report.html.chart import HEIGHT, WIDTH, Tick
from gedump.report.html.page import most_needed
from gedump.report.results import Findings, RankStep, WaitLink
from gedump.report.wording import listed, time, with_details
from gedump.translation import tr

_MAX_ROWS = 32
_MAX_NAMED = 12
_Parts = tuple[float, float, float]


@dataclass
class StepRow:
    label: str
    is_culprit: bool
    percents: list[float]
    """Of the longest step."""
    times: list[str]


@dataclass
class Columns:
    """Every rank of a large job."""

    paths: list[str]
    culprits: list[float]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


@dataclass
class StepsView:
    parts: list[str]
    rows: list[StepRow]
    rows_left_out: int
    columns: Columns | None
    waits: list[WaitLink]


def _parts(rank: RankStep) -> _Parts:
    return rank.compute, rank.idle, rank.waiting


def steps_view(findings: Findings) -> StepsView | None:
    if not (ranks := sorted(findings.rank_steps, key=lambda item: (item.stage, item.rank))):
        return None
    failure = next((item for item in findings.failures if item.source == "slow"), None)
    culprits = set(failure.conclusion.culprit_ranks if failure else ())
    longest, is_large = max(sum(_parts(item)) for item in ranks) or 1, len(ranks) > _MAX_ROWS
    rows = [_row(own, culprits, longest) for own in (_folded(ranks, culprits) if is_large else zip(ranks))]
    shown = most_needed(rows, _MAX_ROWS, lambda row: not row.is_culprit)
    own_parts = [tr("compute"), tr("idle")] if ranks[0].source == "profile" else [tr("own time"), ""]
    return StepsView(
        parts=[*own_parts, tr("waiting")],
        rows=shown,
        rows_left_out=len(rows) - len(shown),
        columns=_columns(ranks, culprits, longest) if is_large else None,
        waits=failure.waits if failure else [],
    )


def _folded(ranks: list[RankStep], culprits: set[int]) -> list[list[RankStep]]:
    """The sound ranks of a stage share a row, and so do its culprits if there are many."""

    def key(item: RankStep) -> tuple[int, bool, int]:
        is_culprit = item.rank in culprits
        return item.stage, not is_culprit, item.rank if is_culprit and len(culprits) <= _MAX_NAMED else 0

    return [list(own) for _, own in groupby(sorted(ranks, key=key), key)]


def _row(ranks: Sequence[RankStep], culprits: set[int], longest: float) -> StepRow:
    parts = list(map(fmean, zip(*map(_parts, ranks), strict=True)))
    label = with_details(
        listed("rank", (item.rank for item in ranks)), tr("mean") if len(ranks) > 1 else None
    )
    percents = [round(100 * part / longest, 2) for part in parts]
    return StepRow(label, ranks[0].rank in culprits, percents, list(map(time, parts)))


def _columns(ranks: list[RankStep], culprits: set[int], longest: float) -> Columns:
    """Each path outlines a part and all below it. They are markup, since the page cuts long text."""
    width = WIDTH / len(ranks)

    def outline(count: int) -> str:
        tops = (HEIGHT * (1 - sum(_parts(item)[:count]) / longest) for item in ranks)
        edge = "".join(f"V{top:.0f}H{(at + 1) * width:.2f}" for at, top in enumerate(tops))
        return Markup(f"M0 {HEIGHT}{edge}V{HEIGHT}z")

    marked = [at for at, item in enumerate(ranks) if item.rank in culprits]
    return Columns(
        paths=[outline(count) for count in (1, 2, 3)],
        culprits=sorted({round((at + 0.5) * width) for at in marked}),
        x_ticks=[
            Tick(round((at + 0.5) * width, 1), str(ranks[at].rank))
            for at in range(0, len(ranks), -(-len(ranks) // 16))
        ],
        y_ticks=[Tick(HEIGHT * (1 - share), time(longest * share)) for share in (0, 0.25, 0.5, 0.75, 1)],
    )
