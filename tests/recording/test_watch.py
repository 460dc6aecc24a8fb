import argparse
import collections
import copy
import dataclasses
import json
import math

import numpy as np
import pytest

import gedump
from torch_or_skip import nn, on_each_device, torch

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:gedump")]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Linear(8, 8))
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)

    def forward(self, x):
        return self.layer(torch.utils.checkpoint.checkpoint(self.body, x, use_reentrant=False))


def train(model, steps, spoil_at=None):
    optimizer, device = torch.optim.SGD(model.parameters(), 0.01), next(model.parameters()).device
    for step in range(steps):
        if step == spoil_at:
            model.body[2].weight.data[0, 0] = math.nan
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, device.type == "cpu"):
            model(torch.linspace(-1, 1, 48).view(2, 3, 8).to(device)).float().pow(3).mean().backward()
        optimizer.step()
    with torch.inference_mode():
        return [
            model.eval()(torch.ones(1, 3, 8).to(device)),
            *(parameter.grad for parameter in model.parameters()),
        ]


@pytest.mark.parametrize("options", [{}, {"operators": True}, {"tensors": True, "only": "body.*"}])
@on_each_device
def test_the_job_stays_bit_identical_and_no_hook_is_left(tmp_path, options, device):
    model = Net()
    plain = train(copy.deepcopy(model).to(device), 2)
    model.to(device)
    with gedump.watch(model, tmp_path, **options):
        watched = train(model, 2)
    assert all(map(torch.equal, plain, watched))
    assert not any(
        table for name, table in vars(nn.modules.module).items() if name.startswith("_global_forward")
    )
    assert not any(parameter._post_accumulate_grad_hooks for parameter in model.parameters())
    findings = gedump.analyze(tmp_path)
    assert (findings.exit_status, len(list(tmp_path.glob("step*/*/dump.json")))) == (0, 3)
    assert gedump.compare(tmp_path, tmp_path).exit_status == 0


@on_each_device
def test_the_first_bad_step_and_those_before_it_survive(tmp_path, device):
    model = Net().to(device)
    with (
        pytest.warns(RuntimeWarning, match="step 5, first in Module.body.2.Linear") as caught,
        gedump.watch(model, tmp_path, keep=2),
    ):
        train(model, 12, spoil_at=5)
    assert sum("gedump" in str(warning.message) for warning in caught) == 1
    kept = {int(path.name[4:]) for path in tmp_path.glob("step*")}
    # In step 6, all weights are NaN.
    assert kept == {0, 1, 3, 4, 5, 6, 11, 12}
    verdict = gedump.analyze(tmp_path).verdict
    assert (verdict.op_name, verdict.step, verdict.is_weight) == ("Module.body.2.Linear.forward.0", 5, True)


@on_each_device
def test_a_nan_that_only_backward_makes_has_its_operator(tmp_path, device):
    model = nn.Linear(4, 4).to(device)
    with gedump.watch(model, tmp_path, operators=True):
        points = model(torch.eye(4).to(device))
        (points[:, None] - points[None]).pow(2).sum(-1).sqrt().sum().backward()
    assert gedump.analyze(tmp_path).verdict.op_name == "Aten.div.0.backward"


def test_what_torch_saves_is_read_without_it(tmp_path):
    base = torch.arange(24.0).view(4, 6)
    saved = {
        "view": base[1:, ::2],
        "half": nn.Parameter(base.bfloat16()),
        "nested": [base.to(torch.float8_e4m3fn)],
    }
    torch.save(saved | {"state": nn.Linear(2, 2).state_dict(), "epoch": 3}, tmp_path / "x.pt")
    arrays = gedump.open(tmp_path / "x.pt").arrays
    assert list(arrays) == ["view", "half", "nested.0", "state.weight", "state.bias"]
    for name, expected in zip(arrays, [saved["view"], base, saved["nested"][0].float()], strict=False):
        np.testing.assert_array_equal(arrays[name].numpy().astype("f4"), expected.numpy())


class Layers(dict):
    pass


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize(
    ("beside", "is_whole"),
    [
        (lambda: argparse.Namespace(rate=0.1, names={"a"}, seed=b"12", big=1 << 4000), True),
        (lambda: [np.arange(3), bytearray(2), frozenset([1]), collections.deque([1]), Layers(a=1)], True),
        (lambda: torch.eye(2).to_sparse(), False),
        (lambda: torch.empty(2, device="meta"), False),
        (lambda: nn.Linear(2, 2), False),
    ],
)
def test_a_checkpoint_gives_its_plain_tensors_and_says_what_it_skips(tmp_path, protocol, beside, is_whole):
    saved = collections.defaultdict(list, beside=beside(), x=torch.arange(3.0))
    torch.save(saved, tmp_path / "pytorch_model.bin", pickle_protocol=protocol)
    opened = gedump.open(tmp_path / "pytorch_model.bin")
    assert (opened.arrays["x"].numpy().tolist(), opened.problem is None) == ([0, 1, 2], is_whole)


@pytest.mark.model
def test_the_overflow_of_flan_t5_under_autocast_is_found(tmp_path):
    transformers, name = pytest.importorskip("transformers"), "google/flan-t5-small"
    model, tokenizer = (
        transformers.AutoModelForSeq2SeqLM.from_pretrained(name),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    batch = tokenizer(
        "translate English to German: The house is wonderful.",
        text_target="Das Haus ist wunderbar.",
        return_tensors="pt",
    )
    for folder, operators in ("modules", False), ("operators", True):
        with (
            gedump.watch(model, tmp_path / folder, operators=operators),
            torch.no_grad(),
            torch.autocast("cpu", torch.float16),
        ):
            model(**batch)
        verdict = gedump.analyze(tmp_path / folder).verdict
        assert "encoder.block.6.layer.1.DenseReluDense.wo" in " ".join(
            [verdict.op_name, *verdict.evidence[:2]]
        )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool", "complex64", "float8_e4m3fn"])
@pytest.mark.parametrize("shape", [(), (3, 5), (2, 1, 300)])
def test_torch_loads_the_saved_tensors_and_each_is_written_once(tmp_path, dtype, shape):
    values = (9 * torch.rand(shape)).to(getattr(torch, dtype)).transpose(0, -1)
    with gedump.watch(model := nn.Sequential(nn.Identity()), tmp_path, tensors=True):
        model(values)
    (path,) = tmp_path.rglob("*.pt")
    torch.testing.assert_close(torch.load(path, weights_only=True), values, rtol=0, atol=0)
    assert gedump.open(path).problem is None


@on_each_device
def test_a_tensor_that_changes_behind_its_version_is_saved_again(tmp_path, device):
    model, values = nn.Identity(), torch.ones(3).to(device)
    with gedump.watch(model, tmp_path, tensors=True):
        model(values)
        values.data[0] = 7
        model(values)
    assert {float(torch.load(path, weights_only=True)[0]) for path in tmp_path.rglob("*.pt")} == {1, 7}


@on_each_device
def test_the_verdict_has_the_users_line_and_tells_equal_tensors_apart(tmp_path, device):
    model = nn.Linear(4, 4).to(device)
    with gedump.watch(model, tmp_path, operators=True), torch.no_grad():
        negative = -model(torch.ones(4).to(device)).abs()
        harmful, unused = negative.log(), negative.sqrt()
        unused.nan_to_num_()
        model(harmful)
    verdict = gedump.analyze(tmp_path).verdict
    assert verdict.op_name == "Aten.log.0.forward"
    assert "test_watch.py" in verdict.site


class WithLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.module, self.loss = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)), nn.MSELoss()

    def forward(self, x):
        return self.loss(self.module(x), x)


@pytest.mark.parametrize("layer", [0, 2])
@on_each_device
def test_neither_a_wrapper_nor_the_backward_of_the_loss_takes_the_blame(tmp_path, layer, device):
    model = WithLoss().to(device)
    model.module[layer].weight.data[0, 0] = math.nan
    with gedump.watch(model, tmp_path):
        model(torch.ones(3, 4).to(device)).backward()
    assert gedump.analyze(tmp_path).verdict.op_name == f"Module.module.{layer}.Linear.forward.0"


@pytest.mark.parametrize("operators", [False, True])
def test_compiled_code_runs_and_is_no_all_clear(tmp_path, operators):
    if operators and torch.__version__ < "2.9":
        pytest.skip("this torch compiles nothing while operators are watched")
    torch.compiler.reset()
    model = WithLoss()
    with gedump.watch(model, tmp_path, operators=operators):
        model(torch.ones(4))
        torch.compile(model, backend="eager", fullgraph=True)(torch.ones(4))
    findings = gedump.analyze(tmp_path)
    assert (findings.exit_status, "compiled" in findings.problems[0].message) == (2, True)


@pytest.mark.parametrize("spoil_at", [None, 14])
def test_loss_scaling_is_no_fault_and_does_not_use_up_the_warning(tmp_path, recwarn, spoil_at):
    torch.manual_seed(0)
    model, scaler = WithLoss(), torch.amp.GradScaler("cpu", init_scale=2.0**22)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with gedump.watch(model, tmp_path, keep=20):
        for step in range(16):
            if step == spoil_at:
                model.module[2].weight.data[0, 0] = math.nan
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = model(torch.ones(3, 4))
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    assert scaler.get_scale() < 2**22
    told = ["module.2.Linear.forward" in str(item.message) for item in recwarn if "NaN" in str(item.message)]
    assert (gedump.analyze(tmp_path).exit_status, told) == ((1, [True]) if spoil_at else (0, []))


@pytest.mark.parametrize(("operators", "culprit"), [(False, "Module.1.Threshold"), (True, "Aten.threshold")])
def test_an_overflow_that_the_scaler_skips_hides_no_later_fault(tmp_path, operators, culprit):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.Threshold(0, 0), nn.Linear(8, 1))
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.01), torch.amp.GradScaler("cpu", 2.0**30)
    with gedump.watch(model, tmp_path, operators=operators):
        for value in [0] * 3 + [math.nan] * 6:
            model[1].value = value
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = model(torch.randn(3, 4)).float().pow(2).mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    assert gedump.analyze(tmp_path).verdict.op_name.startswith(culprit)


@pytest.mark.parametrize(("operators", "culprit"), [(False, "Module.Linear"), (True, "Aten.add_")])
@on_each_device
def test_the_last_update_is_checked(tmp_path, operators, culprit, device):
    model = nn.Linear(4, 4).to(device)
    with gedump.watch(model, tmp_path, operators=operators) as watch:
        model(torch.full([4], 1e30).to(device)).sum().backward()
        torch.optim.SGD(model.parameters(), 1e30, foreach=False).step()
        watch.step()
    assert gedump.analyze(tmp_path).verdict.op_name.startswith(culprit)


def test_unwritten_memory_and_gradients_of_zero_are_no_difference(tmp_path):
    for name, dtype in ("mine", torch.float32), ("golden", torch.float64):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 2)).to(dtype)
        batch = torch.randn(16, 8).to(dtype)
        with gedump.watch(model, tmp_path / name, tensors=True, operators=True):
            result = model(batch)
            garbage = torch.empty(64)
            garbage.numpy()[:] = math.nan if name == "mine" else 0
            garbage.bernoulli_(0.5)
        with gedump.watch(model, tmp_path / f"{name}-gradients", tensors=True):
            (model(batch) * result.detach()).sum().backward()
    for ending in "", "-gradients":
        assert gedump.compare(tmp_path / f"mine{ending}", tmp_path / f"golden{ending}").exit_status == 0


@on_each_device
def test_a_cast_is_recorded_under_inference_mode(tmp_path, device):
    with gedump.watch(model := nn.Identity(), tmp_path, operators=True), torch.inference_mode():
        model(model(torch.full([4], 1e6).to(device)).half())
    assert gedump.analyze(tmp_path).verdict.op_name == "Aten.to.0.forward"


class FusedProduct(torch.autograd.Function):
    """As Megatron's, it keeps the weight's gradient for itself."""

    @staticmethod
    def forward(context, x, weight, dummy):
        context.x, context.weight, context.dummy = x, weight, dummy
        return x @ weight.T

    @staticmethod
    def backward(context, gradient):
        context.weight.main_grad += gradient.T @ context.x
        context.weight.grad_added_to_main_grad = context.dummy is not None
        return gradient @ context.weight, context.dummy, None


@on_each_device
@pytest.mark.parametrize("has_dummy", [True, False])
@pytest.mark.parametrize("accumulated", [0.0, math.nan])
def test_megatrons_main_grad_is_the_gradient(tmp_path, device, has_dummy, accumulated):
    model = nn.Linear(4, 4, bias=False).to(device)
    dummy = torch.full((4, 4), math.nan).to(device) if has_dummy else None
    model.forward = lambda x: FusedProduct.apply(x, model.weight, dummy)
    model.weight.main_grad = torch.full((4, 4), accumulated).to(device)
    with gedump.watch(model, tmp_path):
        model(torch.ones(2, 4).to(device)).sum().backward()
    verdict = gedump.analyze(tmp_path).verdict
    assert (verdict and verdict.op_name) == ("Module.Linear.parameters_grad.0" if accumulated else None)


@torch.library.custom_op("port::add_into", mutates_args=["out"])
def add_into(x: torch.Tensor, out: torch.Tensor) -> None:
    out.add_(x)


@pytest.mark.parametrize(("is_cleared", "culprit"), [(False, "port.add_into.0.forward"), (True, None)])
def test_a_kernel_that_reads_an_unwritten_buffer_is_named(tmp_path, is_cleared, culprit):
    def forward(x):
        out = torch.empty_like(x)
        out.numpy()[:] = math.nan
        add_into(x, out.zero_() if is_cleared else out)
        return out * 2

    model = nn.Identity()
    model.forward = forward
    with gedump.watch(model, tmp_path, operators=True):
        model(torch.ones(4))
    verdict = gedump.analyze(tmp_path).verdict
    assert (verdict and verdict.op_name) == culprit


@on_each_device
def test_the_gradients_of_a_child_that_is_never_called_are_recorded(tmp_path, device):
    model, x = nn.MultiheadAttention(4, 1).to(device), torch.ones(2, 4).to(device)
    with gedump.watch(model, tmp_path):
        model(x, x, key_padding_mask=None, value=x)[0].sum().backward()
    assert any("out_proj" in row["op_name"] for row in gedump.load(tmp_path).records())


def test_a_result_may_be_a_dataclass(tmp_path):
    model = nn.Module()
    model.forward = lambda x: dataclasses.make_dataclass("Result", ["logits"])(x.log())
    with gedump.watch(model, tmp_path):
        model(-torch.ones(2))
    assert gedump.analyze(tmp_path).verdict.kind == "nan"


def test_a_weight_that_changes_behind_its_version_in_inference_is_read_again(tmp_path):
    with gedump.watch(model := nn.Linear(2, 2), tmp_path) as watch, torch.no_grad():
        for model.weight.data[0, 0] in 1, math.nan:
            model(torch.ones(2))
            watch.step()
    assert gedump.analyze(tmp_path).verdict.is_weight


def test_a_gradient_that_comes_after_another_optimizers_step_is_recorded(tmp_path):
    root, critic = nn.Module(), nn.Linear(2, 1)
    root.forward = lambda x: (x * 0).sqrt()
    generator = nn.Sequential(nn.Linear(2, 2), root)
    with gedump.watch(None, tmp_path):
        fake = generator(torch.ones(2))
        for given, model in (fake.detach(), critic), (fake, generator):
            critic(given).backward()
            torch.optim.SGD(model.parameters(), 0.1).step()
    assert gedump.analyze(tmp_path).verdict.op_name.startswith("Module.1.Module.backward")


def test_an_optimizer_that_steps_in_backward_ends_one_step_for_each_pass(tmp_path):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    for weight in model.parameters():
        weight.register_post_accumulate_grad_hook(lambda own: torch.optim.SGD([own], 0.1).step())
    with gedump.watch(model, tmp_path):
        for _ in range(2):
            model(torch.ones(2)).sum().backward()
    first, second = (json.loads(path.read_text())["data"] for path in tmp_path.glob("step*/*/dump.json"))
    assert (first.keys(), "Module.0.Linear.backward.0" in first) == (second.keys(), True)


def test_a_scaled_gradient_that_arrives_as_inf_gives_no_warning(tmp_path, recwarn):
    with gedump.watch(model := nn.Linear(2, 2), tmp_path):
        with torch.autocast("cpu", torch.float16):
            result = model(torch.zeros(2))
        (result.float().sum() * 1e6).backward()
    assert not [item for item in recwarn if "gedump" in str(item.message)]


@on_each_device
def test_a_tied_weight_and_its_gradient_are_in_both_modules(tmp_path, device):
    model = nn.Sequential(*(nn.Linear(2, 2, bias=False) for _ in range(2))).to(device)
    model[1].weight, norms = model[0].weight, []
    with gedump.watch(model, tmp_path):
        for _ in range(2):
            model(torch.ones(2).to(device)).sum().backward()
            norms += [model[0].weight.grad.norm().item()] * 2
    data = json.loads(next(tmp_path.rglob("dump.json")).read_text())["data"]
    found = [data[f"Module.{at}.Linear.parameters_grad.{count}"] for count in (0, 1) for at in (0, 1)]
    assert [entry["weight"][0]["Norm"] for entry in found] == pytest.approx(norms)
    assert data["Module.1.Linear.forward.0"]["parameters"] == data["Module.0.Linear.forward.0"]["parameters"]
