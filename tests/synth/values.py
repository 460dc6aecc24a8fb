"""Tensors with planted values, and what `analyze` makes of them."""

import numpy as np

import gedump

NAN, INF = np.nan, np.inf


def values(*planted, dtype="float16"):
    """Ordinary values, with `planted` scattered among them."""
    array = np.random.default_rng(0).normal(size=(8, 32)).astype(dtype)
    array.flat[[37, 105, 202][: len(planted)]] = planted
    return array


def masked(fill):
    array = values()
    array[:, 20:] = fill
    return array


def summary(root):
    findings = gedump.analyze(root)
    return findings.exit_status, [(item.op_name, item.kind, item.benign) for item in findings.numerics]
