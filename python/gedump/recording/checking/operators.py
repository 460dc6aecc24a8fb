"""What the check knows of an operator before it sees a call."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import torch

from gedump.recording.checking.arguments import Arguments
from gedump.recording.checking.references import Reference, References, reference_for
from gedump.records.checks import Gap
from gedump.values.operators import Kind, kind_of
from gedump.values.tolerance import Rounding, rounding_of

_PLUMBING = ("profiler", "prim", "fsdp", "inductor")
_NOT_COMPUTING = re.compile(
    r"_unsafe_view|_?resize(_as|_output)?|set|record_stream|_?pin_memory|from_file|_?assert.*|sym_.*|lift"
    r"|_efficientzerotensor|_?npu_format_cast|_copy_from.*"
)
_VIEWS_THAT_MAY_COPY = ("to", "contiguous", "reshape", "flatten")
"""They arrive whole under `inference_mode`."""
_FACTORIZING = re.compile(r"_?linalg_(?!(vector_)?norm|cross).*|svd|qr|geqrf|cholesky.*|lu_.*|.*_solve")
"""Their signs and orders are free, and their time grows with the cube of their size."""
_STATISTICS = ("running_mean", "running_var")
_UNDECLARED_WRITES = {
    **dict.fromkeys(
        ["native_batch_norm", "batch_norm", "_batch_norm_impl_index", "instance_norm"], _STATISTICS
    ),
    "batch_norm_update_stats": _STATISTICS,
    "npu_apply_rotary_pos_emb": ("query", "key"),
}
SCRATCH = "workspace"
"""A kernel may leave anything in an argument of this name."""
_DROPOUT_SWITCHES = ("dropout_p", "dropout", "train", "training")


@dataclass(frozen=True, eq=False)
class Operator:
    op: Any
    name: str
    """Such as "aten::add_"."""
    base: str
    """Such as "add"."""
    parameters: dict[str, Any]
    written: tuple[str, ...]
    reference: Reference | None
    """`None` stands for its own CPU kernel."""
    gap: Gap | None
    """Why no call of it can be checked."""
    rounding: Rounding
    is_pointwise: bool
    has_trusted_kernel: bool
    """Whether it has a CPU kernel from PyTorch itself, which nobody has replaced."""

    def bind(self, args: Any, kwargs: Any) -> Arguments:
        return dict(zip(self.parameters, args, strict=False)) | (kwargs or {})

    def value(self, arguments: Arguments, name: str) -> Any:
        """The dispatcher leaves out arguments that are at their defaults."""
        if name in arguments or name not in self.parameters:
            return arguments.get(name)
        return self.parameters[name].default_value

    def is_random(self, arguments: Arguments) -> bool:
        """Attention and dropout have the tag even if they drop nothing."""
        if self.reference or torch.Tag.nondeterministic_seeded not in self.op.tags:
            return False
        return all(self.value(arguments, name) not in (0, False) for name in _DROPOUT_SWITCHES)


def operator_of(op: Any, references: References) -> Operator | None:
    """`None` if it computes nothing, or only runs other operators."""
    if not isinstance(op, torch._ops.OpOverload):
        return None
    schema = op._schema
    namespace, _, own_name = schema.name.partition("::")
    base = own_name if own_name.endswith("__") else own_name.removesuffix("_")
    reference = reference_for(schema, references)
    if not reference and not _computes(op, namespace, base):
        return None
    parameters = {item.name: item for item in schema.arguments}
    undeclared = (*_UNDECLARED_WRITES.get(base, ()), SCRATCH)
    is_builtin = namespace == "aten"
    return Operator(
        op=op,
        name=schema.name,
        base=base,
        parameters=parameters,
        written=tuple(name for name, item in parameters.items() if _is_written(item) or name in undeclared),
        reference=reference,
        gap=None if reference else _gap_of(op, namespace, base),
        rounding=rounding_of(base.removeprefix("_foreach_"), is_builtin=is_builtin),
        is_pointwise=is_builtin and _is_pointwise(base),
        has_trusted_kernel=is_builtin and not reference and not _is_replaced(op),
    )


def _is_written(parameter: Any) -> bool:
    return bool(parameter.alias_info and parameter.alias_info.is_write)


def _computes(op: Any, namespace: str, base: str) -> bool:
    if namespace in _PLUMBING or _NOT_COMPUTING.fullmatch(base) or not _is_dispatched(op):
        return False
    if kind_of(base) in (Kind.BLIND, Kind.ALLOCATING) or torch.Tag.inplace_view in op.tags:
        return False
    if op.is_view:
        return base in _VIEWS_THAT_MAY_COPY
    return op._schema.is_mutable or any("Tensor" in str(item.type) for item in op._schema.returns)


def _is_dispatched(op: Any) -> bool:
    """`torch.ops` also has TorchScript's own functions, such as one that writes a file."""
    return bool(torch._C._dispatch_has_kernel(op.name()))


def _gap_of(op: Any, namespace: str, base: str) -> Gap | None:
    if "c10d" in namespace:
        return "collective"
    # The CPU kernel of a custom operator may be the very code that is in doubt.
    if namespace != "aten" or _FACTORIZING.fullmatch(base):
        return "no_reference"
    return (
        None if torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU") else "no_reference"
    )


def _is_pointwise(base: str) -> bool:
    """Not every form of an operator has the tag."""
    packet = getattr(torch.ops.aten, base.removeprefix("_foreach_"), None)
    overloads = [getattr(packet, name) for name in packet.overloads()] if packet else []
    is_also_reducing = base.endswith(("max", "min")) and "clamp" not in base
    return not is_also_reducing and any(torch.Tag.pointwise in item.tags for item in overloads)


def _is_replaced(op: Any) -> bool:
    lines = torch._C._dispatch_dump(op.name()).splitlines()
    return any(line.startswith("CPU") and "RegisterCPU" not in line for line in lines)
