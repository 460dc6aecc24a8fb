"""RMS norms. They work over the last axes, as many as gamma has."""

from __future__ import annotations

from torch import Tensor

from gedump.recording.checking.fused.quantizing import to_int8


def _mean(values: Tensor, gamma: Tensor) -> Tensor:
    return values.mean(list(range(-gamma.dim(), 0)), keepdim=True)


def rms_norm(x: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    rstd = (_mean(x * x, gamma) + epsilon).rsqrt()
    return x * rstd * gamma, rstd


def rms_norm_backward(dy: Tensor, x: Tensor, gamma: Tensor, rstd: Tensor) -> tuple[Tensor, Tensor]:
    rstd, h = rstd.reshape(_mean(x, gamma).shape), dy * gamma
    return rstd * h - x * rstd**3 * _mean(h * x, gamma), (dy * x * rstd).sum_to_size(gamma.shape)


def add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    return *rms_norm(x1 + x2, gamma, epsilon), x1 + x2


def add_rms_norm_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    *,
    scales1: Tensor,
    zero_points1: Tensor | None,
    beta: Tensor | None,
    scales2: Tensor | None,
    zero_points2: Tensor | None,
    epsilon: float,
    div_mode: bool = True,
) -> tuple[Tensor | None, Tensor | None, Tensor]:
    y = rms_norm(x1 + x2, gamma, epsilon)[0] + (0 if beta is None else beta)

    def quantized(scales: Tensor | None, zero_points: Tensor | None) -> Tensor | None:
        return None if scales is None else to_int8(y / scales if div_mode else y * scales, zero_points)

    return quantized(scales1, zero_points1), quantized(scales2, zero_points2), x1 + x2
