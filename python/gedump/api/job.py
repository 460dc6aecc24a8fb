"""`gedump.load`: a job's operators, as users browse them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from typing import Any

from msgspec.structs import asdict

from gedump.formats.cann.slices import whole_tensors
from gedump.formats.history_file import steps_in
from gedump.job.loading import Shape, make_request
from gedump.job.selection import Globs, Numbers, Selection
from gedump.job.sources import load_store
from gedump.job.store import Store
from gedump.records.base import Execution
from gedump.records.history import DIGITS, UNREAD, History, StepLine
from gedump.records.statistics import tensor_statistics
from gedump.records.tensor import Tensor
from gedump.records.where import natural_key
from gedump.report.show.overview import Overview, overview
from gedump.report.wording import problems_of, say
from gedump.storage.batch import Progress
from gedump.storage.walk import Paths
from gedump.storage.writing import AnyPath

_OF_A_STEP = (
    "step",
    "loss",
    "grad_norm",
    "loss_scale",
    "learning_rate",
    "step_seconds",
    "device_memory",
    "host_memory",
)


class Operator:
    """`position` is its place in its step. A level that the folders do not show is `None`."""

    def __init__(self, execution: Execution, position: int) -> None:
        self.op_name, self.op_type, self.position = execution.op_name, execution.op_type, position
        self.file = execution.file.path
        where = execution.where
        self.host, self.run, self.device, self.rank = where.host, where.run, where.device, where.rank
        self.model, self.step = where.model, where.step
        self._execution = execution

    @cached_property
    def tensors(self) -> list[Tensor]:
        """The inputs, then the outputs. FFTS+ slices are merged if all are there."""
        return whole_tensors(self._execution)[0] or self._execution.tensors()

    @property
    def inputs(self) -> list[Tensor]:
        return [tensor for tensor in self.tensors if tensor.role == "input"]

    @property
    def outputs(self) -> list[Tensor]:
        return [tensor for tensor in self.tensors if tensor.role == "output"]

    def records(self) -> list[dict[str, Any]]:
        """A flat dict for each tensor."""
        keys = ("host", "run", "device", "rank", "model", "step", "position", "op_name", "op_type", "file")
        place = {key: getattr(self, key) for key in keys}
        return [place | asdict(tensor_statistics(tensor)) for tensor in self._execution.tensors()]

    def __repr__(self) -> str:
        name = " ".join(filter(None, [self.op_type, self.op_name]))
        return f"<Operator {name}: {len(self.inputs)} inputs, {len(self.outputs)} outputs>"


class Job:
    """What `gedump.load` returns. Iterate it for its operators in order, or index it by a name."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.files, self.hosts = store.files, store.hosts
        self.problems, self.notes = problems_of(store.problems), list(map(say, store.notes))

    def __iter__(self) -> Iterator[Operator]:
        return (Operator(item, position) for step in self._store.steps for position, item in enumerate(step))

    def __len__(self) -> int:
        return self._store.executions

    def __getitem__(self, name: str) -> Operator:
        """The first execution of the operator with this name."""
        for operator in self:
            if operator.op_name == name:
                return operator
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        return any(operator.op_name == name for operator in self)

    def find(self, glob: str) -> list[Operator]:
        """Every execution of the operators whose name or type matches."""
        selection = Selection(glob)
        return [operator for operator in self if selection.has_operator(operator.op_name, operator.op_type)]

    def records(self) -> list[dict[str, Any]]:
        """A flat dict for each tensor, as `pandas.DataFrame` takes them."""
        return [record for operator in self for record in operator.records()]

    def history(self) -> list[dict[str, Any]]:
        """A dict for each step of each process under `watch`, as `pandas.DataFrame` takes them."""
        histories = sorted(self._store.of(History), key=lambda history: natural_key(history.file.path))
        return [
            _record_of(line, history)
            for history in histories
            for line in steps_in(history)
            if self._store.selection.has_step(line.step)
        ]

    def close(self) -> None:
        """Removes what was unpacked from archives, whose tensors then cannot be read."""
        self._store.close()

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        counts = {
            "file": self.files,
            "host": len(self.hosts),
            "operator run": len(self),
            "problem": len(self.problems),
        }
        parts = (f"{count:,} {noun}{'' if count == 1 else 's'}" for noun, count in counts.items())
        return f"<Job of {', '.join(parts)}>"


def _record_of(line: StepLine, history: History) -> dict[str, Any]:
    where, end = history.where, line.first_weight + len(line.checksums) // DIGITS
    names = history.weights.names[line.first_weight : end]
    sums = (line.checksums[at : at + DIGITS] for at in range(0, len(line.checksums), DIGITS))
    return {
        "host": where.host,
        "run": where.run,
        "rank": where.rank,
        **{key: getattr(line, key) for key in _OF_A_STEP},
        "checksums": {name: own for name, own in zip(names, sums, strict=False) if own != UNREAD},
        "file": history.file.path,
    }


def list_job(
    paths: Paths, *, dtype: object, shape: Shape, progress: Progress | None, **filters: Any
) -> Overview:
    """What `gedump ls` prints."""
    with closing(
        load_store(paths, make_request(dtype, shape), Selection(**filters), progress=progress)
    ) as store:
        return overview(store)


def load(
    paths: Paths,
    *,
    op: Globs = None,
    ignore: Globs = None,
    step: Numbers = None,
    rank: Numbers = None,
    dtype: object = None,
    shape: Shape = None,
    rank_table: AnyPath | None = None,
    progress: Progress | None = None,
) -> Job:
    """Reads the files under one path or several, for browsing. Unreadable files become `problems`."""
    request = make_request(dtype, shape)
    return Job(load_store(paths, request, Selection(op, ignore, step, rank), rank_table, progress=progress))
