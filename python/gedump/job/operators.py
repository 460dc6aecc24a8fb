"""One execution of an operator, as users browse it."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from msgspec.structs import asdict

from gedump.formats.cann.slices import whole_tensors
from gedump.records.base import Execution
from gedump.records.statistics import tensor_statistics
from gedump.records.tensor import Tensor


class Operator:
    """`position` is its place in its step. A level that the folders do not show is `None`."""

    def __init__(self, run: Execution, position: int) -> None:
        self.op_name, self.op_type, self.position = run.op_name, run.op_type, position
        self.file = run.file.path
        where = run.where
        self.host, self.run, self.device, self.rank = where.host, where.run, where.device, where.rank
        self.model, self.step = where.model, where.step
        self._run = run

    @cached_property
    def tensors(self) -> list[Tensor]:
        """The inputs, then the outputs. FFTS+ slices are merged if all are there."""
        return whole_tensors(self._run)[0] or self._run.tensors()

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
        return [place | asdict(tensor_statistics(tensor)) for tensor in self._run.tensors()]

    def __repr__(self) -> str:
        name = " ".join(filter(None, [self.op_type, self.op_name]))
        return f"<Operator {name}: {len(self.inputs)} inputs, {len(self.outputs)} outputs>"
