"""Ways in which a device is known to compute something else than it was asked for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import torch

from gedump.recording.checking.arguments import Arguments, widened, with_floats
from gedump.recording.checking.call import Call, Expectations
from gedump.records.checks import Remark
from gedump.values.operators import Kind, kind_of

_SHORT_ROUNDING = 2.0**-11
"""Of HF32 and TF32."""
_DROPPED_BITS = 13
_SHORT_INPUT_SWITCHES = {
    ("npu", "conv"): ("npu.conv.allow_hf32", True),
    ("npu", "matmul"): ("npu.matmul.allow_hf32", False),
    ("cuda", "conv"): ("backends.cudnn.allow_tf32", True),
    ("cuda", "matmul"): ("backends.cuda.matmul.allow_tf32", False),
}
"""Below `torch`, with their defaults."""
_ATOMIC = ("index_add", "scatter_add", "index_put", "_index_put_impl")


class Deviation(NamedTuple):
    remark: Remark
    expected: Expectations
    rounding: float = 0
    """That of its steps, if it is coarser than usual."""


def deviations_of(call: Call, arguments: Arguments, exact: Expectations) -> Iterator[Deviation]:
    for find in _short_inputs, _short_sums, _tanh_gelu, _saved_variance:
        yield from find(call, arguments, exact)


def _is_on(path: str, default: bool) -> bool:
    try:
        return bool(reduce(getattr, path.split("."), torch))
    except (AttributeError, RuntimeError):
        return default


def _family(call: Call) -> str | None:
    base = call.operator.base.removesuffix("_backward")
    if kind_of(base) is not Kind.PRODUCT and base != "baddbmm":
        return None
    return "conv" if "conv" in base else "matmul"


def _short_inputs(call: Call, arguments: Arguments, exact: Expectations) -> Iterator[Deviation]:
    """Products of float32 first round or cut their inputs to about 11 bits."""
    switch = _SHORT_INPUT_SWITCHES.get((call.device.type, _family(call) or ""))
    if call.float_dtypes != [torch.float32] or not switch or not _is_on(*switch):
        return

    def cut(tensor: torch.Tensor) -> torch.Tensor:
        return (tensor.view(torch.int32) >> _DROPPED_BITS << _DROPPED_BITS).view(torch.float32)

    yield Deviation("short_inputs", exact, _SHORT_ROUNDING)
    # Cutting makes every product a little smaller, which the check would take for a factor.
    yield Deviation(
        "short_inputs", call.expect(widened(with_floats(call.arguments, cut), torch.float64)), _SHORT_ROUNDING
    )


def _short_sums(call: Call, arguments: Arguments, exact: Expectations) -> Iterator[Deviation]:
    """Atomic additions round after each term. By default, so may cuBLAS with the parts of a split product."""
    dtype = next(iter(call.float_dtypes), None)
    if call.device.type == "cpu" or dtype not in (torch.float16, torch.bfloat16):
        return
    name = "fp16" if dtype == torch.float16 else "bf16"
    switch = f"backends.cuda.matmul.allow_{name}_reduced_precision_reduction"
    is_split = call.device.type == "cuda" and _family(call) == "matmul" and _is_on(switch, True)
    if is_split or call.operator.base in _ATOMIC:
        yield Deviation("short_sums", exact, torch.finfo(dtype).eps / 2)


def _tanh_gelu(call: Call, arguments: Arguments, exact: Expectations) -> Iterator[Deviation]:
    """torch_npu's gelu uses tanh, whichever form was asked for."""
    if call.device.type == "npu" and call.operator.base in ("gelu", "gelu_backward"):
        yield Deviation("tanh_gelu", call.expect(arguments | {"approximate": "tanh"}))


def _saved_variance(call: Call, arguments: Arguments, exact: Expectations) -> Iterator[Deviation]:
    """CANN's batch norm hands the variance to its backward pass, where PyTorch has the inverse deviation."""
    base, epsilon = call.operator.base, call.value("eps")
    if call.device.type != "npu" or "batch_norm" not in base:
        return
    if base.endswith("backward") and call.value("train") and arguments.get("save_invstd") is not None:
        inverse = (arguments["save_invstd"] + epsilon).rsqrt()
        yield Deviation("saved_variance", call.expect(arguments | {"save_invstd": inverse}))
    elif call.value("training") and len(call.slots) > 2 and (inverse := exact.get(call.slots[2])):
        yield Deviation(
            "saved_variance", {call.slots[2]: replace(inverse, values=inverse.values**-2 - epsilon)}
        )
