"""Kernels for the test device that are right, but round in other places than the CPU's."""

import math

import torch
from torch.utils._pytree import tree_map_only

ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"


def in_float32(kernel, *args, **kwargs):
    dtype = args[0].dtype
    args, kwargs = tree_map_only(
        torch.Tensor, lambda x: x.float() if x.is_floating_point() else x, (args, kwargs)
    )
    return tree_map_only(torch.Tensor, lambda x: x.to(dtype), kernel(*args, **kwargs))


def split_product(a, b, tile=96):
    """In float32, tile by tile from the last."""
    tile = max(tile, a.shape[-1] // 8)
    tiles = zip(a.float().split(tile, -1), b.float().split(tile, -2), strict=True)
    return sum(left @ right for left, right in reversed(list(tiles)))


def mm(_, a, b):
    return split_product(a, b).to(a.dtype)


def addmm(_, bias, a, b, beta=1, alpha=1):
    """It rounds the product, and then the sum."""
    return (alpha * split_product(a, b)).to(a.dtype) + beta * bias


def convolution(kernel, x, weight, bias, *settings):
    backwards = [1] if settings[-1] == 1 and not settings[3] else []  # Neither in groups nor transposed.
    y = kernel(x.float().flip(backwards), weight.float().flip(backwards), None, *settings)
    return y.to(x.dtype) if bias is None else y.to(x.dtype) + bias.reshape(-1, *[1] * (x.dim() - 2))


def softmax(_, x, dim, half_to_float):
    """It rounds the exponentials and their sum."""
    weights = (x.float() - x.amax(dim, keepdim=True)).exp().to(x.dtype)
    return weights / weights.float().sum(dim, keepdim=True).to(x.dtype)


def log_softmax(_, x, dim, half_to_float):
    return (x.float() - x.float().logsumexp(dim, keepdim=True)).to(x.dtype)


def layer_norm(_, x, shape, weight, bias, eps):
    """It rounds before it scales."""
    variance, mean = torch.var_mean(x.float(), list(range(-len(shape), 0)), correction=0, keepdim=True)
    rstd = 1 / (variance + eps).sqrt()
    y = ((x - mean) * rstd).to(x.dtype)
    y = y if weight is None else y * weight
    return y if bias is None else y + bias, mean.to(x.dtype), rstd.to(x.dtype)


def attention(_, query, key, value, dropout_p=0.0, is_causal=False, *, attn_mask=None, scale=None, keys=None):
    """Online, in blocks of keys, with the probabilities in the inputs' dtype. `keys` leaves out the last."""
    key, value = (item.repeat_interleave(query.shape[1] // key.shape[1], 1) for item in (key, value))
    scores = query.float() @ key.float().mT * (scale or query.shape[-1] ** -0.5)
    if is_causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -torch.inf)
    scores = (scores if attn_mask is None else scores + attn_mask)[..., :keys]
    highest, total, result = torch.full_like(scores[..., :1], -3e38), 0, 0
    for block, values in zip(scores.split(8, -1), value[..., :keys, :].split(8, -2), strict=True):
        earlier, highest = highest, highest.maximum(block.amax(-1, keepdim=True))
        weights, decay = (block - highest).exp(), (earlier - highest).exp()
        total = total * decay + weights.sum(-1, keepdim=True)
        result = result * decay + weights.to(query.dtype).float() @ values.float()
    result = (result / total).to(query.dtype).transpose(1, 2).contiguous().transpose(1, 2)
    return result, (highest + total.log())[..., 0]


def gelu(kernel, x, approximate="none"):
    inner = math.sqrt(2 / math.pi) * (x.float() + 0.044715 * x.float() ** 3)
    gate = (2 * inner).sigmoid() if approximate == "tanh" else 1 - 0.5 * (x.float() / math.sqrt(2)).erfc()
    return (x * gate).to(x.dtype)


def backwards(kernel, x, dim=None, *args, **kwargs):
    if not x.is_floating_point() or not x.dim() or kwargs.get("dtype"):
        return kernel(x, *([] if dim is None else [dim]), *args, **kwargs)
    axes = [list(dim)] if dim else []
    return kernel(x.float().flip(axes[0] if axes else 0), *axes, *args, **kwargs).to(x.dtype)


def topk(kernel, x, k, dim=-1, *args):
    """A tie goes to the other index."""
    values, indices = kernel(x.flip(dim), k, dim, *args)
    return values, x.shape[dim] - 1 - indices


def add(kernel, x, other, alpha=1):
    """It does not round a scalar first."""
    if not isinstance(other, float) or not x.is_floating_point():
        return kernel(x, other, alpha=alpha)
    return (x.float() + alpha * other).to(x.dtype)


RIGHT_KERNELS = {
    "mm": mm,
    "bmm": mm,
    "addmm": addmm,
    "convolution": convolution,
    "_softmax": softmax,
    "_log_softmax": log_softmax,
    "native_layer_norm": layer_norm,
    ATTENTION: attention,
    "gelu": gelu,
    "silu": lambda _, x: x * x.sigmoid(),
    "tanh": lambda _, x: (2 * (2 * x.float()).sigmoid() - 1).to(x.dtype),
    "rsqrt": lambda _, x: x.float().log().mul(-0.5).exp().to(x.dtype),
    "sum": backwards,
    "mean": backwards,
    "topk": topk,
    "add": add,
    **dict.fromkeys(
        ["convolution_backward", "native_layer_norm_backward", "gelu_backward", f"{ATTENTION}_backward"],
        in_float32,
    ),
}
