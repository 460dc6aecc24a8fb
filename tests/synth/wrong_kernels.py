"""Faults for the kernels of the test device."""

from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple
from unittest import mock

import torch

from synth import right_kernels
from synth.device import KERNELS
from synth.right_kernels import ATTENTION

PRODUCTS = ("mm", "addmm", "convolution")
ACTIVATIONS = ("gelu", "silu", "relu", "tanh")


class Fault(NamedTuple):
    operators: tuple[str, ...]
    """Those that it fits."""
    kernel: Callable


def first(result):
    return next(item for item in result if item is not None) if isinstance(result, tuple) else result


def spoiling(change):
    """`change` works in place on the first output, as rows by channels."""

    def kernel(right, *args, **kwargs):
        result = right(*args, **kwargs)
        if (output := first(result)).is_floating_point() and output.dim() > 1:
            rows = output.reshape(-1, output.shape[-1]).clone()
            change(rows)
            output.copy_(rows.reshape(output.shape))
        return result

    return kernel


def times(factor):
    """Before the rounding, which would undo a small factor."""

    def kernel(right, *args, **kwargs):
        def scaled(*args, **kwargs):
            result = right(*args, **kwargs)
            first(result).mul_(factor)
            return result

        if not args[0].is_floating_point():
            return right(*args, **kwargs)
        return right_kernels.in_float32(scaled, *args, **kwargs)

    return kernel


def _one_value(rows):
    rows[len(rows) // 2, rows.shape[1] // 3] += 0.5 * rows.float().square().mean().sqrt()


def _in_tiles(right, *args):
    """Products of slices of the inner axis, with any bias in the first."""
    if args[0].dim() > 2:  # A convolution.
        x, weight, bias, *settings = args
        slices = zip(x.split(16, 1), weight.split(16, 1), strict=True) if settings[-1] == 1 else [(x, weight)]
        return [right(*pair, None if at else bias, *settings) for at, pair in enumerate(slices)]
    *bias, a, b = args
    tile = max(16, len(b) // 64)
    slices = enumerate(zip(a.split(tile, 1), b.split(tile), strict=True))
    return [right(*(item * (not at) for item in bias), *pair) for at, pair in slices]


def short_sums(right, *args):
    short = torch.float16 if args[0].dtype == torch.float32 else args[0].dtype
    return sum(tile.to(short) for tile in _in_tiles(right, *args)).to(args[0].dtype)


def last_tile_left_out(right, *args):
    tiles = _in_tiles(right, *args)
    return sum(tile.float() for tile in tiles[:-1] or tiles).to(args[0].dtype)


def truncating(right, *args, **kwargs):
    """It cuts the result, and does not round it. float32 keeps 16 bits."""
    if not args[0].is_floating_point():
        return right(*args, **kwargs)
    dtype = args[0].dtype
    exact = right(*(item.float() if torch.is_tensor(item) else item for item in args), **kwargs)
    dropped = {torch.float32: 8, torch.float16: 13, torch.bfloat16: 16}[dtype]
    return (exact.view(torch.int32) >> dropped << dropped).view(torch.float32).to(dtype)


def ignoring_strides(right, *args, **kwargs):
    def as_if_contiguous(item):
        if not torch.is_tensor(item) or not item.is_floating_point() or 0 in item.stride():
            return item
        return item.as_strided([item.numel()], [1], item.storage_offset()).view(item.shape)

    return right(*map(as_if_contiguous, args), **kwargs)


def clobbering(right, *args, **kwargs):
    result = right(*args, **kwargs)
    if args[0].is_floating_point():
        args[0][(0,) * args[0].dim()] += 1
    return result


def overrunning(right, *args, **kwargs):
    """It writes just behind the first argument that has room there."""
    result = right(*args, **kwargs)
    for item in (item for item in args if torch.is_tensor(item) and item.is_floating_point()):
        end = (
            item.storage_offset()
            + sum((size - 1) * step for size, step in zip(item.shape, item.stride(), strict=True))
            + 1
        )
        if end * item.itemsize < item.untyped_storage().nbytes():
            item.as_strided([1], [1], end).add_(1)
            break
    return result


def _without_bias(right, *args):
    args, at = list(args), 2 if args[0].dim() > 2 else 0
    args[at] = args[at] if args[at] is None else torch.zeros_like(args[at])
    return right(*args)


def _with_a_large_epsilon(right, *args):
    return right(*args[:-1], max(1e-3, 100 * args[-1]))


def _with_another_scale(right, query, *args, scale=None, **kwargs):
    return right(query, *args, scale=1.1 * (scale or query.shape[-1] ** -0.5), **kwargs)


def _without_the_last_keys(right, query, key, *args, **kwargs):
    return right_kernels.attention(
        None, query, key, *args, **kwargs, keys=max(1, (key.shape[2] - 1) // 4 * 4)
    )


def _coarse_activation(right, x, **kwargs):
    return (x.float() * (1.702 * x.float()).sigmoid()).to(x.dtype)


FAULTS = {
    "a factor of 1%": Fault(PRODUCTS, times(1.01)),
    "a factor of 0.1%": Fault(PRODUCTS, times(1.001)),
    "1% in a fused kernel": Fault((ATTENTION, "native_layer_norm", "native_batch_norm"), times(1.01)),
    "one value": Fault(PRODUCTS, spoiling(_one_value)),
    "one NaN": Fault(("add", "mul"), spoiling(lambda rows: rows[0, -1:].fill_(torch.nan))),
    "last channels skipped": Fault(ACTIVATIONS, spoiling(lambda rows: rows[:, -3:].zero_())),
    "a stale row": Fault(("add", "cat"), spoiling(lambda rows: rows[-1].copy_(rows[0]))),
    "two channels swapped": Fault(
        ("embedding", "native_layer_norm", "native_batch_norm"),
        spoiling(lambda rows: rows[:, :2].copy_(rows[:, :2].flip(1))),
    ),
    "sums in 16 bits": Fault(PRODUCTS, short_sums),
    "last tile left out": Fault(PRODUCTS, last_tile_left_out),
    "truncation": Fault(("add", "mul"), truncating),
    "strides ignored": Fault(("mm", "addmm"), ignoring_strides),
    "an input changed": Fault(ACTIVATIONS, clobbering),
    "an overrun": Fault(("add", "mul", "neg", ATTENTION), overrunning),
    "bias left out": Fault(("addmm", "convolution"), _without_bias),
    "a large epsilon": Fault(("native_layer_norm", "native_batch_norm"), _with_a_large_epsilon),
    "attention's scale": Fault((ATTENTION,), _with_another_scale),
    "attention's tail": Fault((ATTENTION,), _without_the_last_keys),
    "a coarse activation": Fault(("gelu", "silu", "relu"), _coarse_activation),
    "2% in a gradient": Fault(
        (
            "native_layer_norm_backward",
            "gelu_backward",
            "silu_backward",
            "threshold_backward",
            "tanh_backward",
        ),
        times(1.02),
    ),
}


@contextmanager
def planted(operator, kernel):
    """On top of the operator's present kernel."""
    present = KERNELS.get(operator)

    def faulty(of_cpu, *args, **kwargs):
        return kernel(partial(present, of_cpu) if present else of_cpu, *args, **kwargs)

    with mock.patch.dict(KERNELS, {operator: faulty}):
        yield
