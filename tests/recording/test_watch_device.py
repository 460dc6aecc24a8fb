"""What `watch` launches on a device, what that costs, and that it gives the figures of the CPU."""

import json
import math
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import gedump
from torch_or_skip import ACCELERATOR, nn, torch

pytestmark = [
    pytest.mark.torch,
    pytest.mark.filterwarnings("ignore:gedump"),
    pytest.mark.skipif(not ACCELERATOR, reason="this torch cannot add a device"),
]


@pytest.fixture
def usage():
    if ACCELERATOR != "npu":
        pytest.skip("only the test device counts its use")
    usage = sys.modules["synth.device"].usage
    usage.reset()
    yield usage
    usage.is_capturing = usage.has_failed = False


def figures_of(values, folder):
    with gedump.watch(model := nn.Identity(), folder):
        model(values)
    (entry,) = json.loads(next(folder.rglob("dump.json")).read_text())["data"].values()
    return [entry["output"][0][key] for key in ("Max", "Min", "Mean", "Norm")]


VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.transpose(0, 2),
    "with gaps": lambda x: x[1:, ::3],
    "repeated": lambda x: x[:1].expand(9, -1, -1),
    "nine axes": lambda x: x.view(2, 2, 1, 2, 2, 2, 2, 2, -1),
    "one value": lambda x: x[0, 0, 0],
}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int64", "int8", "bool"])
@pytest.mark.parametrize("view", VIEWS)
def test_the_figures_are_those_of_float64_in_slices_of_any_size(tmp_path, monkeypatch, dtype, view):
    monkeypatch.setattr("gedump.recording.pytorch.device._SLICE_BYTES", 400)
    values = (30 * torch.randn(4, 16, 10, generator=torch.Generator().manual_seed(0))).to(
        getattr(torch, dtype)
    )
    exact = VIEWS[view](values).double()
    norm = exact.norm().item() if values.is_floating_point() else None
    expected = [exact.max().item(), exact.min().item(), exact.mean().item(), norm]
    for device in "cpu", ACCELERATOR:
        found = figures_of(VIEWS[view](values.to(device)), tmp_path / device)
        assert found == (pytest.approx(expected, rel=1e-5) if norm else expected)


@pytest.mark.parametrize(
    ("bad", "kind"),
    [
        ([math.nan], "nan"),
        ([math.inf, -math.inf], "inf"),
        ([-math.inf, math.nan], "nan"),
        ([65504], "saturation"),
    ],
)
def test_bad_values_in_any_slice_are_found_without_counts(tmp_path, monkeypatch, bad, kind):
    monkeypatch.setattr("gedump.recording.pytorch.device._SLICE_BYTES", 16)
    values = torch.tensor([1.0] * 9 + bad + [2.0] * 9).half()
    on_device = figures_of(values.to(ACCELERATOR), tmp_path / "device")
    assert on_device == pytest.approx(figures_of(values, tmp_path / "cpu"), nan_ok=True)
    model = nn.Identity()
    model.forward = lambda: values.to(ACCELERATOR)
    with gedump.watch(model, tmp_path / "made"):
        model()
    assert gedump.analyze(tmp_path / "made").verdict.kind == kind


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(50_000, 16), nn.Linear(16, 8)
        self.mask, self.norm, self.softmax = nn.Identity(), nn.LayerNorm(16), nn.Softmax(-1)

    def forward(self, ids, floor):
        x = self.norm(self.embed(ids))
        mask = self.mask(torch.full((37, 37), floor).triu(1).to(ids.device))
        return self.head(self.softmax(x @ x.T / 16 + mask) @ x)


@pytest.mark.parametrize("floor", [-math.inf, -3e38])
@pytest.mark.parametrize("options", [{}, {"tensors": True}])
def test_a_record_on_the_device_compares_equal_to_that_on_the_cpu(tmp_path, floor, options):
    for device in "cpu", ACCELERATOR:
        torch.manual_seed(0)
        model, ids = Decoder().to(device), torch.randint(50_000, (37,)).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        with gedump.watch(model, tmp_path / device, **options):
            for _ in range(2):
                model(ids, floor).square().mean().backward()
                optimizer.step()
        assert gedump.analyze(tmp_path / device).exit_status == 0
    result = gedump.compare(tmp_path / ACCELERATOR, tmp_path / "cpu")
    assert (result.exit_status, result.unmatched) == (0, [])
    assert max(tensor.relative_euclidean_distance for tensor in result.tensors) < 1e-4


def test_a_step_takes_few_launches_little_memory_and_two_waits(tmp_path, usage, monkeypatch):
    monkeypatch.setattr("gedump.recording.pytorch.device._LOOSE_FIGURES", 64)
    model = nn.Sequential(nn.Embedding(4, 64), *(nn.Linear(64, 64) for _ in range(30))).bfloat16().to("npu")
    model[0].weight = nn.Parameter(torch.zeros(1 << 19, 64, dtype=torch.bfloat16).to("npu"), False)
    ids = torch.arange(8).to("npu")
    usage.reset()
    model(ids).sum().backward()
    plain = len(usage.launches)
    model.zero_grad()
    usage.reset()
    with gedump.watch(model, tmp_path):
        model(ids).sum().backward()
    assert len(usage.launches) - plain <= 4 * len(list(gedump.load(tmp_path).records()))
    assert usage.waits == 2  # The second is for the check of the weights at the end.
    # A real kernel widens its input first.
    widened = [4 * math.prod(shape) for name, given in usage.launches if "sum" in name for _, shape in given]
    assert max(widened) == 64 << 20


@pytest.mark.parametrize("kind", ["float8", "uint16", "nine axes", "FRACTAL_NZ"])
def test_nothing_is_launched_on_a_tensor_that_the_device_may_refuse(tmp_path, usage, monkeypatch, kind):
    values = {
        "float8": lambda: torch.ones(4).to(torch.float8_e4m3fn).to("npu"),
        "uint16": lambda: torch.ones(4).to(torch.uint16).to("npu"),
        "nine axes": lambda: torch.ones([2] * 9).to("npu").transpose(0, 8),
        "FRACTAL_NZ": lambda: torch.ones(16, 16).to("npu"),
    }[kind]()
    format_number = 29 if kind == "FRACTAL_NZ" else 2
    monkeypatch.setitem(sys.modules, "torch_npu", SimpleNamespace(get_npu_format=lambda _: format_number))
    usage.reset()
    with gedump.watch(model := nn.Identity(), tmp_path, tensors=True):
        model(values)
    assert usage.launches == []
    assert gedump.analyze(tmp_path).exit_status == (0 if kind == "uint16" else 2)


def test_nothing_is_launched_while_a_graph_is_captured(tmp_path, usage):
    model, values = nn.Identity(), torch.ones(4).to("npu")
    with gedump.watch(model, tmp_path) as watch:
        model(values)
        usage.reset()
        usage.is_capturing = True
        model(values)
        watch.step()
        usage.is_capturing = False
        assert usage.launches == []
    assert gedump.analyze(tmp_path).exit_status == 2


def test_entries_are_written_without_figures_after_the_device_has_failed(tmp_path, usage):
    with gedump.watch(model := nn.Identity(), tmp_path):
        model(torch.ones(4).to("npu"))
        usage.has_failed = True
    findings = gedump.analyze(tmp_path)
    assert (findings.operators, findings.exit_status, findings.conclusion.cause) == (1, 2, "unfinished")


def test_each_stream_copies_its_own_figures(tmp_path, usage, monkeypatch):
    current, waits = ["first"], {}

    @contextmanager
    def stream(name):
        before = usage.waits
        yield
        waits[name] = usage.waits - before

    monkeypatch.setattr(torch.npu, "current_stream", lambda _: current[0], raising=False)
    monkeypatch.setattr(torch.npu, "stream", stream, raising=False)
    with gedump.watch(model := nn.Identity(), tmp_path):
        for current[0] in "first", "second", "first":
            model(torch.ones(4).to("npu"))
    assert waits == {"first": 1, "second": 1}
