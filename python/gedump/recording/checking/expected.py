"""What an output should hold, and where a right kernel is free to differ."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch

from gedump.recording.checking.arguments import Arguments


@dataclass(frozen=True)
class Choice:
    """The output holds indices into `keys`. Any indices that pick the same keys are right."""

    keys: torch.Tensor
    dim: int = -1
    is_distinct: bool = True
    slack: float = 0
    """For keys that the kernel computes itself."""


@dataclass(frozen=True)
class Expected:
    values: torch.Tensor
    undefined: torch.Tensor | None = None
    """It is broadcast over the values."""
    choice: Choice | None = None
    unordered_dim: int | None = None
    """Both sides are sorted along it."""

    def like(self, shape: torch.Size) -> Expected:
        """Backends differ in the axes of length 1 that they keep."""
        undefined = (
            None if self.undefined is None else self.undefined.expand(self.values.shape).reshape(shape)
        )
        return replace(self, values=self.values.reshape(shape), undefined=undefined)

    def ordered(self, values: torch.Tensor) -> torch.Tensor:
        return values if self.unordered_dim is None else values.sort(self.unordered_dim).values

    def free_places(self, actual: torch.Tensor) -> torch.Tensor | None:
        if not self.choice or torch.equal(actual.long(), self.values.long()):
            return self.undefined
        is_as_good = self._is_as_good(actual, self.choice)
        return is_as_good if self.undefined is None else is_as_good | self.undefined

    def _is_as_good(self, actual: torch.Tensor, choice: Choice) -> torch.Tensor:
        keys, dim = torch.atleast_1d(choice.keys).double(), choice.dim
        shape = list(keys.shape)
        shape[dim] = -1
        mine, right = (item.long().reshape(shape) for item in (actual, self.values))
        picked, best = (
            self.ordered(keys.gather(dim, item.clamp(0, keys.shape[dim] - 1))) for item in (mine, right)
        )
        is_good = picked.isclose(best, choice.slack, 0, equal_nan=True)
        for indices in mine, right:
            is_good &= (indices >= 0) & (indices < keys.shape[dim])
        if choice.is_distinct:
            is_good = (is_good.all(dim, True) & mine.sort(dim).values.diff(1, dim).all(dim, True)).expand_as(
                mine
            )
        return is_good.reshape(actual.shape)


def first_rows(values: torch.Tensor, count: int) -> Expected:
    """The rows after them hold whatever the memory held."""
    return Expected(values, (torch.arange(len(values)) >= count).reshape(-1, *[1] * (values.dim() - 1)))


_ORDERING = ("topk", "sort", "argsort")
_PICKING_ONE = (
    "max",
    "min",
    "median",
    "nanmedian",
    "kthvalue",
    "mode",
    "cummax",
    "cummin",
    "argmax",
    "argmin",
)


def with_freedoms(base: str, arguments: Arguments, outputs: list[Any]) -> list[Any]:
    """For PyTorch's own operators. `arguments` has the defaults too."""
    given: Any = arguments.get("self")
    if base in _ORDERING + _PICKING_ONE and outputs[-1].dtype == torch.int64 and "dim" in arguments:
        return _with_ties(base, arguments, outputs)
    if "max_pool" in base and len(outputs) == 2:
        axes = 3 if "3d" in base else 2 if "2d" in base else 1
        return [outputs[0], Expected(outputs[1], choice=Choice(given.flatten(-axes), is_distinct=False))]
    if (writers := _writers(base, arguments)) is not None:
        return [Expected(outputs[0], writers > 1)]
    if base in ("_to_copy", "to", "copy") and not outputs[0].is_floating_point():
        return [Expected(outputs[0], _out_of_range(arguments.get("src", given), outputs[0].dtype))]
    # The other outputs are notes for the backward pass, which each backend keeps in its own way.
    if base.startswith(("_embedding_bag", "_ctc_loss", "nll_loss", "log_sigmoid_forward", "native_dropout")):
        return [outputs[0], *[None] * (len(outputs) - 1)]
    return outputs


def _with_ties(base: str, arguments: Arguments, outputs: list[Any]) -> list[Any]:
    keys, dim = arguments["self"], arguments["dim"]
    if arguments.get("stable"):
        return outputs
    choice = Choice(keys.flatten() if dim is None else keys, dim or 0, is_distinct=base in _ORDERING)
    unordered_dim = None if arguments.get("sorted", True) else dim
    values = [Expected(item, unordered_dim=unordered_dim) for item in outputs[:-1]]
    return [*values, Expected(outputs[-1], choice=choice, unordered_dim=unordered_dim)]


def _writers(base: str, arguments: Arguments) -> torch.Tensor | None:
    """How many values go to each place. If there are several, any of them may stay."""
    puts = base.removeprefix("_").startswith("index_put") and not arguments["accumulate"]
    scatters = base == "scatter" and "src" in arguments and "reduce" not in arguments
    if not (puts or scatters or base == "index_copy"):
        return None
    counts, one = torch.zeros(arguments["self"].shape, dtype=torch.int32), torch.ones((), dtype=torch.int32)
    if puts:
        return torch.ops.aten.index_put_(counts, arguments["indices"], one, True)
    dim, index = arguments["dim"], arguments["index"]
    if scatters:
        return counts.scatter_add_(dim, index, one.expand(index.shape))
    return counts.index_add_(dim, index, one.expand(arguments["source"].shape))


def _out_of_range(source: torch.Tensor, dtype: torch.dtype) -> torch.Tensor | None:
    """C++ leaves such a cast to each processor."""
    if not source.is_floating_point() or dtype.is_complex or dtype == torch.bool:
        return None
    limits = torch.iinfo(dtype)
    return ~((source.double() > float(limits.min - 1)) & (source.double() < float(limits.max + 1)))
