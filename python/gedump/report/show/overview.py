"""What a job holds, as `gedump ls` lists it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import msgspec

from gedump.job.steps import Step
from gedump.job.store import Store
from gedump.records.base import Problem, Unread
from gedump.records.statistics import TensorStatistics, tensor_statistics
from gedump.records.where import natural_key
from gedump.report.tensors import statistics_cells, statistics_columns
from gedump.report.terminal import closing_rows, paragraphs, sections_text, table
from gedump.report.wording import abridged, levels, phrase, problems_of, say, spans
from gedump.translation import N_, tr


class ListedOperator(msgspec.Struct, gc=False):
    op_name: str
    op_type: str
    file: str
    tensors: list[TensorStatistics]


class ListedStep(msgspec.Struct, kw_only=True):
    """The operators of one folder, in order of execution."""

    folder: str
    host: str
    run: str | None
    device: int | None
    rank: int | None
    model: str | None
    step: int | None
    operators: list[ListedOperator]


class ListedRecord(msgspec.Struct, kw_only=True):
    """Evidence other than an operator's tensors."""

    file: str
    host: str
    device: int | None
    rank: int | None
    time: str | None
    holds: str


class Overview(msgspec.Struct, kw_only=True):
    """The output of `gedump ls --json`."""

    schema: Literal[1] = 1
    hosts: list[str] = []
    runs: list[str] = []
    steps: list[ListedStep] = []
    others: list[ListedRecord] = []
    problems: list[Problem] = []
    notes: list[str] = []
    files: int = 0
    ignored: int = 0


def overview(store: Store) -> Overview:
    records = [item for kind, items in store.records.items() if kind is not Unread for item in items]
    others = [
        ListedRecord(
            file=item.file.path,
            host=item.where.host,
            device=item.where.device,
            rank=item.where.rank,
            time=item.at.iso(),
            holds=say(item.summary()),
        )
        for item in sorted(records, key=lambda item: natural_key(item.file.path))
    ]
    return Overview(
        hosts=store.hosts,
        runs=sorted({step.where.run for step in store.steps if step.where.run}),
        steps=[_listed(step) for step in store.steps],
        others=others,
        problems=problems_of(store.problems),
        notes=list(map(say, store.notes)),
        files=store.files,
        ignored=store.ignored.total(),
    )


def _listed(step: Step) -> ListedStep:
    where = step.where
    return ListedStep(
        folder=step.folder.path,
        host=where.host,
        run=where.run,
        device=where.device,
        rank=where.rank,
        model=where.model,
        step=where.step,
        operators=[
            ListedOperator(
                item.op_name, item.op_type, item.file.path, list(map(tensor_statistics, item.tensors()))
            )
            for item in step
        ],
    )


def overview_text(overview: Overview) -> Iterator[str]:
    """In paragraphs, since a tree may hold millions of operators."""
    steps = overview.steps
    places: list[ListedStep | ListedRecord] = [*steps, *overview.others]
    operators = sum(len(step.operators) for step in steps)
    numbers = {
        N_("Devices"): {item.device for item in places if item.device is not None},
        N_("Ranks"): {item.rank for item in places if item.rank is not None},
        N_("Steps"): {step.step for step in steps if step.step is not None},
    }
    rows = [
        (N_("Hosts"), [", ".join(abridged(overview.hosts, 12))] if overview.hosts else []),
        (N_("Runs"), [", ".join(abridged(overview.runs, 8))] if overview.runs else []),
        *((label, [spans(found)] if found else []) for label, found in numbers.items()),
        *closing_rows(overview.notes, overview.problems, overview.ignored),
    ]
    yield sections_text(
        [
            (
                phrase(
                    "{files:count file}, {operators:count operator run}",
                    files=overview.files,
                    operators=operators,
                ),
                rows,
            )
        ]
    )
    for step in steps:
        yield _step_text(step)
    if overview.others:
        yield paragraphs([table([[item.time or "", item.holds, item.file] for item in overview.others])])


def _step_text(step: ListedStep) -> str:
    where = levels(run=step.run, device=step.device, rank=step.rank, model=step.model, step=step.step)
    columns = statistics_columns()
    rows: list[list[object]] = [["#", tr("operator"), tr("type"), *columns]]
    for position, operator in enumerate(step.operators):
        cells = [statistics_cells(tensor) for tensor in operator.tensors] or [[""] * len(columns)]
        rows += [[position, operator.op_name, operator.op_type, *row] for row in cells]
    return paragraphs([[f"{step.folder or '.'}{f' ({where})' if where else ''}", *table(rows)]])
