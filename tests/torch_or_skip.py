"""A test module that imports this one is skipped without torch."""

import importlib

import pytest

torch = pytest.importorskip("torch")
nn = torch.nn

# Autograd must know a device before its first backward pass, and torch allows one kind in a process.
if torch.cuda.is_available():
    ACCELERATOR = "cuda"
elif torch.__version__ >= "2.10":
    ACCELERATOR = importlib.import_module("synth.device").DEVICE_TYPE
else:
    ACCELERATOR = None

on_each_device = pytest.mark.parametrize("device", ["cpu", *filter(None, [ACCELERATOR])])
