"""What a job holds, as `gedump ls` lists it."""

from __future__ import annotations

from typing import Literal

import msgspec

from gedump.job.job import Job
from gedump.job.steps import Step
from gedump.records.base import Problem, Unread
from gedump.records.statistics import TensorStatistics, tensor_statistics
from gedump.records.where import natural_key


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


def overview(job: Job) -> Overview:
    records = [item for kind, items in job._records.items() if kind is not Unread for item in items]
    others = [
        ListedRecord(
            file=item.file.path,
            host=item.where.host,
            device=item.where.device,
            rank=item.where.rank,
            time=item.at.iso(),
            holds=item.summary(),
        )
        for item in sorted(records, key=lambda item: natural_key(item.file.path))
    ]
    return Overview(
        hosts=job.hosts,
        runs=sorted({step.where.run for step in job._steps if step.where.run}),
        steps=[_listed(step) for step in job._steps],
        others=others,
        problems=job.problems,
        notes=job.notes,
        files=job.files,
        ignored=job._ignored.total(),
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
                run.op_name, run.op_type, run.file.path, list(map(tensor_statistics, run.tensors()))
            )
            for run in step
        ],
    )
