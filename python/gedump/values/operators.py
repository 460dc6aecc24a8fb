"""What operators do to bad values, under their names in CANN, ONNX, PyTorch and MindSpore."""

from __future__ import annotations

import re
from enum import Enum
from functools import lru_cache


class Kind(Enum):
    """Each value lists names in lower case, without underscores, namespaces, version marks and "2d"."""

    UNKNOWN = ""
    BLIND = "shape shapen size numel dim item localscalardense"
    """They read no values."""
    ALLOCATING = "empty emptylike emptypermuted emptystrided newempty newemptystrided emptywithformat"
    """Their result is whatever the memory held."""
    FILLING = """const constant constantofshape fill fills fillscalar filltensor full fulllike newfull
        zero zeros zeroslike newzeros ones oneslike newones scalartensor tensor arange range liftfresh"""
    """They state a constant."""
    OVERWRITING = "copy viewcopy setitem assign"
    """They write over their first input."""
    MOVING = """tensormove reshape view unsafeview viewas transpose transdata t permute contiguous clone
        expand expandas broadcastto squeeze unsqueeze flatten identity detach alias concat cat stack tile
        repeat repeatinterleave cast to tocopy typeas float half bfloat16 long dtypecast pad constantpadnd
        dropout asstrided"""
    """They keep every value."""
    PICKING = """slice stridedslice split splitwithsizes chunk unbind narrow getitem gather
        gatherelements index indexselect embedding"""
    """They keep some values."""
    MASKING = "where select maskedfill triu tril trilu nantonum"
    """They replace some values."""
    ELEMENTWISE = """add adds sub rsub mul muls neg abs pow square sqrt iadd isub imul radd rmul addcmul gelu
        fastgelu newgeluactivation geluactivation silu swish leakyrelu softplus biasadd"""
    DIVIDING = "div realdiv truediv rtruediv itruediv reciprocal inv rsqrt log log2 log1p"
    """They make exact infinities of zero, and zero of an infinity."""
    SATURATING = "tanh sigmoid erf relu6 atan sign hardsigmoid"
    """Every huge value of one sign gives the same result."""
    RECTIFYING = "exp relu"
    """Every hugely negative value gives zero."""
    CLAMPING = "clip clipbyvalue clamp clampmin clampmax hardtanh min minimum max maximum reducemax amax topk"
    SOFTMAX = "softmax safesoftmax logsoftmax scaledmaskedsoftmax"
    PRODUCT = """matmul batchmatmul fusedmatmul groupedmatmul mm bmm addmm gemm linear dense einsum conv
        fusedconv convolution convtranspose columnparallellinear rowparallellinear"""
    REDUCING = "mean sum reducemean reducesum var std norm linalgvectornorm cumsum"
    NORMALIZING = (
        "layernorm layernormalization nativelayernorm rmsnorm batchnorm batchnormalization nativebatchnorm"
    )
    DECIDING = "argmax argmin argmaxwithvalue sort argsort greater less gt lt ge le"
    """A near tie can change their result."""
    RANDOM = """randomnormal randomnormallike randomuniform randomuniformlike bernoulli multinomial rand randn
        randlike randnlike randint normal uniform exponential nativedropout dropoutgenmask"""
    COMMUNICATING = """allreduce allgather allgatherintotensor allgatherbase reducescatter reducescattertensor
        reducescatterbase alltoall alltoallv alltoallsingle alltoallbase broadcast recv irecv receive
        send isend batchisendirecv"""


_KINDS = {name: kind for kind in Kind for name in kind.value.split()}
_DECORATION = re.compile(r"^(aclnn)?(inplace|npu|hcom|hccl)?|(v\d+)?(aicore|aicpu)?$")
_DIMENSIONS = re.compile(r"[123]d$")
_WORD = re.compile(r"Ai(?:Core|Cpu)|[Vv]\d+|\d+[Dd]?|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SUFFIX = re.compile(r"Ai(Core|Cpu)|[Vv]\d+|[123]?[Dd]")
# A model's own norms and layers end in the usual word.
_LAST_WORDS = dict.fromkeys(("norm", "layernorm", "rmsnorm"), Kind.NORMALIZING) | {"linear": Kind.PRODUCT}


@lru_cache(maxsize=4096)
def kind_of(op_type: str) -> Kind:
    if op_type.startswith(("Distributed.", "MintDistributed.", "c10d.")):
        return Kind.COMMUNICATING
    name = _plain_name(op_type)
    # CANN ends a variant's name with D, so Conv2D and ConcatV2D only look alike.
    variant = _DECORATION.sub("", name.removesuffix("d"))
    name, variant = _DIMENSIONS.sub("", name), _DIMENSIONS.sub("", variant)
    return _KINDS.get(name) or _KINDS.get(variant) or _LAST_WORDS.get(_last_word(op_type), Kind.UNKNOWN)


@lru_cache(maxsize=4096)
def keeps_relative_errors(op_type: str) -> bool:
    """Its result is as precise as its inputs are, whatever their sizes. That of a difference is not."""
    is_scaling = _plain_name(op_type) in ("mul", "muls", "imul", "rmul", "pow", "square", "sqrt")
    return is_scaling or kind_of(op_type) in (Kind.PRODUCT, Kind.NORMALIZING, Kind.DIVIDING)


def data_index(op_type: str) -> int:
    """Which input of a layer is its data. The others are its weights."""
    return 1 if _plain_name(op_type) == "addmm" else 0


def _plain_name(op_type: str) -> str:
    return _DECORATION.sub("", op_type.rpartition(".")[2].rpartition("::")[2].replace("_", "").lower())


def _last_word(op_type: str) -> str:
    """Of a name such as LlamaRMSNorm or add_rms_norm. ResizeBilinear does not end in the word "linear"."""
    words = [word for word in _WORD.findall(op_type.rpartition(".")[2]) if not _SUFFIX.fullmatch(word)]
    return words[-1].lower() if words else ""


def is_collective(op_type: str, op_name: str) -> bool:
    """A graph may give a collective a general type, and say what it is in the name."""
    own_name = op_name.rpartition("/")[2].rstrip("0123456789_")
    return op_type.startswith(("Hcom", "Hccl")) or Kind.COMMUNICATING in map(kind_of, (op_type, own_name))
