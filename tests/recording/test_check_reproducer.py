"""`reproduce.py`, and `gedump shrink`."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from synth.checked import FAULTS, KERNELS, MARKS, checked, noise, planted, spoiling, times
from synth.right_kernels import ATTENTION, RIGHT_KERNELS
from synth.vendor.calls import CALLS
from torch_or_skip import nn, torch

pytestmark = MARKS
F = nn.functional
TESTS = str(Path(__file__).parent.parent)


def script_in(folder):
    (script,) = folder.glob("checks/*/reproduce.py")
    return script


def status_of(script):
    with mock.patch.object(sys, "excepthook"), mock.patch.object(sys, "path", list(sys.path)):
        try:
            runpy.run_path(str(script))
        except SystemExit as end:
            return end.code
    return 0


def vendors(name):
    op, args, kwargs = CALLS[next(key for key in CALLS if key.partition("/")[0] == name)](torch.bfloat16)
    return op(*(item.to("npu") if torch.is_tensor(item) else item for item in args), **kwargs)


def halving(kernel, *args, **kwargs):
    values, scales = kernel(*args, **kwargs)
    return values // 2, scales


def sometimes():
    calls = iter(range(1000))
    return lambda kernel, *args: kernel(*args) * (2 if next(calls) % 7 == 0 else 1)


def gradient_of_a_norm():
    x, weight = noise(512, 96).requires_grad_(), noise(96).requires_grad_()
    F.layer_norm(x, [96], weight).backward(noise(512, 96, seed=1))


def in_the_second(kernel, *args):
    first, second, *rest = kernel(*args)
    return first, second * 1.5, *rest


CASES = {
    "a small factor": ("mm", times(1.001), lambda: noise(64, 96) @ noise(96, 80)),
    "float32": ("mm", times(1.0001), lambda: noise(64, 96).float() @ noise(96, 80).float()),
    "strides": ("mm", FAULTS["strides ignored"].kernel, lambda: noise(8, 96) @ noise(80, 96).T),
    "a NaN": ("add", FAULTS["one NaN"].kernel, lambda: noise(8, 9).log() + 0.1),
    "a lost NaN": ("log", lambda kernel, x: kernel(x).nan_to_num(), lambda: noise(8, 9).log()),
    "in place": (
        "masked_fill_",
        spoiling(torch.Tensor.neg_),
        lambda: noise(8, 9).masked_fill_(noise(9) > 0, -torch.inf),
    ),
    "a list": ("cat", FAULTS["a stale row"].kernel, lambda: torch.cat([noise(8, 9), noise(8, 3)], 1)),
    "a dtype and a device": (
        "arange",
        lambda kernel, *args, **kwargs: kernel(*args, **kwargs).add_(1),
        lambda: torch.arange(9, dtype=torch.int32, device="npu"),
    ),
    "a string": ("gelu", times(1.05), lambda: F.gelu(noise(64, 96), approximate="tanh")),
    "indices": ("argmax", lambda _, x, dim: x.argmin(dim), lambda: noise(64, 96).round().argmax(1)),
    "unsorted": (
        "topk",
        lambda kernel, x, *rest: kernel(x + 1, *rest),
        lambda: noise(64, 96).topk(8, sorted=False),
    ),
    "booleans": ("gt", lambda kernel, x, other: kernel(x + 1, other), lambda: noise(64, 96).round() > 0),
    "complex": (
        "mul",
        lambda _, x, other: x * -other,
        lambda: torch.view_as_complex(noise(9, 2).float()) * 2j,
    ),
    "a size": ("nonzero", lambda kernel, x: kernel(x)[1:], lambda: noise(9).nonzero()),
    "an imprecise operator": ("native_layer_norm_backward", in_the_second, gradient_of_a_norm),
    "quantized": ("npu_dynamic_quant", halving, lambda: vendors("npu_dynamic_quant")),
    "now and then": ("neg", sometimes(), lambda: noise(9).neg()),
    "a changed input": ("gelu", FAULTS["an input changed"].kernel, lambda: F.gelu(noise(8, 9))),
    "an overrun": ("mul_", FAULTS["an overrun"].kernel, lambda: noise(8, 9)[2:4].mul_(3)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_script_exits_1_with_the_fault_and_0_with_any_right_kernel(tmp_path, name):
    operator, kernel, work = CASES[name]
    with planted(operator, kernel):
        checked(tmp_path, work)
        script = script_in(tmp_path)
        assert status_of(script) == 1
    assert status_of(script) == 0
    with mock.patch.dict(KERNELS, RIGHT_KERNELS):
        assert status_of(script) == 0
    text = script.read_text()
    assert len(text.splitlines()) < 60
    assert [word for word in ("gedump", "pickle", "torch.load") if word in text] == []
    assert torch.__version__ in text


def python(folder, *arguments):
    environ = os.environ | {"PYTHONPATH": TESTS, "OMP_NUM_THREADS": "1"}
    return subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=folder, env=environ, capture_output=True, text=True
    )


def with_a_fault(folder, operator, kernel):
    (folder / "faulty.py").write_text(
        "import os\nfrom synth.wrong_kernels import *\n"
        f"fault = planted({operator!r}, {kernel})\nfault.__enter__()\n"
    )


def test_the_script_imports_its_device_and_exits_2_if_it_cannot_run(tmp_path):
    with planted("neg", times(2)):
        checked(tmp_path, noise(9).neg)
    script = script_in(tmp_path)
    with_a_fault(tmp_path, "neg", "times(2)")
    assert python(tmp_path, script).returncode == 0
    assert python(tmp_path, script, "--import", "faulty").returncode == 1
    script.with_name("tensors.bin").unlink()
    assert python(tmp_path, script).returncode == 2


def shrunk(folder, *modules):
    original = {path: path.read_bytes() for path in script_in(folder).parent.iterdir()}
    result = python(
        folder, "-m", "gedump", "shrink", ".", *(word for name in modules for word in ("--import", name))
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert {path: path.read_bytes() for path in original} == original
    (saved,) = folder.glob("checks/*/shrunk/call.json")
    arguments = json.loads(saved.read_text())["arguments"].values()
    return (
        saved.with_name("reproduce.py"),
        [item["shape"] for item in arguments if isinstance(item, dict) and "shape" in item],
        result.stdout,
    )


def attention():
    F.scaled_dot_product_attention(*(noise(2, 4, 37, 16, seed=at) for at in range(3)))


SHRINKING = {
    "sums in 16 bits": ("mm", lambda: noise(37, 576) @ noise(576, 576), 150),
    "strides ignored": ("mm", lambda: noise(37, 64) @ noise(96, 64).T, 6),
    "attention's tail": (ATTENTION, attention, 12),
    "an overrun": ("neg", lambda: noise(37, 64)[:, :32].neg(), 1),
}


@pytest.mark.parametrize("name", SHRINKING)
def test_shrink_keeps_the_fault_and_the_original(tmp_path, name):
    operator, work, most_values = SHRINKING[name]
    with_a_fault(tmp_path, operator, f"FAULTS[{name!r}].kernel")
    with planted(operator, FAULTS[name].kernel):
        checked(tmp_path, work)
        script, shapes, printed = shrunk(tmp_path, "faulty")
        assert status_of(script) == 1
    assert status_of(script) == 0
    assert max(torch.Size(shape).numel() for shape in shapes) <= most_values
    assert ("strides and offsets are kept" in printed) == (name in ("strides ignored", "an overrun"))


def test_shrink_outlives_a_smaller_call_that_crashes(tmp_path):
    with_a_fault(tmp_path, "neg", "lambda _, x: x.clone() if len(x) > 3 else os.abort()")
    with planted("neg", lambda _, x: x.clone()):
        checked(tmp_path, noise(8).neg)
    _, shapes, printed = shrunk(tmp_path, "faulty")
    assert (shapes, "crashed" in printed) == ([[4]], True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("", "", "aten::neg is right here"),
        ('"neg"', '"save"', "the reference of aten::save is missing"),
        ('"neg"', '"neg(1)"', "this is no saved call"),
        ('"count":9', '"count":9000000000', "the file is too short"),
        ('"shape":[9]', '"shape":[99]', "does not fit call.json"),
    ],
)
def test_shrink_says_why_it_cannot_work(tmp_path, cli, old, new, message):
    with planted("neg", lambda kernel, x: x.clone()):
        checked(tmp_path, noise(9).neg)
    saved = script_in(tmp_path).with_name("call.json")
    saved.write_text(saved.read_text().replace(old, new).replace("npu:0", "cpu"))
    result = cli("shrink", tmp_path)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
