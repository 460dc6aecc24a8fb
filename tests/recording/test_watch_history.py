"""The history of one process."""

import json
import math
import traceback
import warnings
from contextlib import nullcontext
from itertools import pairwise

import pytest

import gedump
from gedump.report.comparison.text import comparison_text
from torch_or_skip import on_each_device, torch

pytestmark = pytest.mark.torch
nn = torch.nn


def layers(count=2, device="cpu"):
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(8, 8) for _ in range(count))).to(device)


def train(model, steps, *, rate=0.01, batch=lambda step: 1, call=None):
    """Returns each step's loss and gradient norm."""
    optimizer, device, seen = torch.optim.SGD(model.parameters(), rate), model[0].weight.device, []
    for step in range(steps):
        loss = (call or model)(torch.full((4, 8), float(batch(step))).to(device)).square().mean()
        loss.backward()
        seen.append((loss.item(), nn.utils.clip_grad_norm_(model.parameters(), 0.1).item()))
        loss.detach().zero_()  # As an all-reduce for the log changes it.
        optimizer.step()
        optimizer.zero_grad()
    return seen


def recorded_steps(folder):
    return sorted(int(path.name[4:]) for path in folder.glob("step*"))


@on_each_device
def test_each_step_has_its_loss_and_its_norm_before_clipping(tmp_path, device):
    model = layers(device=device)
    with gedump.watch(model, tmp_path, every=4):
        seen = train(model, 10)
    history = gedump.load(tmp_path).history()
    assert [line["loss"] for line in history] == [loss for loss, _ in seen]
    assert [line["grad_norm"] for line in history] == pytest.approx([norm for _, norm in seen])
    assert {line["learning_rate"] for line in history} == {0.01}
    assert all(line["step_seconds"] > 0 and line["host_memory"] > 1 << 20 for line in history)
    assert recorded_steps(tmp_path) == [0, 4, 8]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("shape", [(3,), (33, 31), (64, 4096)])
def test_any_flipped_bit_changes_one_part_of_the_checksum(tmp_path, dtype, shape):
    model = nn.Identity()
    model.weight = nn.Parameter(torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype))
    bits, count = model.weight.data.view(-1).view(torch.uint8), 8 * dtype.itemsize
    with gedump.watch(model, tmp_path, every=1000) as watch:
        for bit in range(count + 1):
            model(torch.ones(1, requires_grad=True)).sum().backward()
            watch.step()
            bits[(bit * 37 * dtype.itemsize + bit // 8) % len(bits)] ^= 1 << bit % 8
    sums = [bytes.fromhex(line["checksums"]["weight"]) for line in gedump.load(tmp_path).history()]
    changed = [
        sum(one[at : at + 2] != other[at : at + 2] for at in (0, 2, 4, 6)) for one, other in pairwise(sums)
    ]
    assert changed == [1] * count


def test_a_step_takes_under_a_kilobyte_and_the_checksums_take_turns(tmp_path):
    model = layers(50)
    with gedump.watch(model, tmp_path, every=100):
        train(model, 4)
    (path,) = tmp_path.glob("records/*.history.jsonl")
    assert max(map(len, path.read_bytes().splitlines()[2:])) < 1000
    names = [name for line in gedump.load(tmp_path).history() for name in line["checksums"]]
    assert names == [name for name, _ in model.named_parameters()]


@pytest.mark.skipif(torch.__version__ < "2.10", reason="this torch cannot add a device")
def test_a_step_between_recorded_ones_takes_few_launches_and_no_wait(tmp_path):
    from synth.device import usage

    def cost_of_a_step(block):
        model = layers(60, "npu")
        with block(model):
            train(model, 2)
            usage.reset()
            train(model, 1)
            return len(usage.launches), usage.waits

    launches, waits = cost_of_a_step(nullcontext)
    with_ours = cost_of_a_step(lambda model: gedump.watch(model, tmp_path, every=100))
    assert (launches < with_ours[0] <= launches + 20, with_ours[1]) == (True, waits)


def test_a_spike_stays_and_the_next_steps_are_recorded(tmp_path):
    for every, kept in (1, {12}), (10, {13, 14}):
        model = layers()
        with gedump.watch(model, tmp_path / str(every), every=every, keep=1):
            train(model, 40, batch=lambda step: 1e4 if step == 12 else 1)
        assert kept < set(recorded_steps(tmp_path / str(every)))
    notes = gedump.analyze(tmp_path / "1").notes
    assert "at step 12" in notes[0]
    assert "Module.0.Linear" in notes[1]
    assert notes[1].endswith("its input had grown already")


def test_a_noisy_job_cannot_fill_the_disk(tmp_path):
    model = layers()
    with gedump.watch(model, tmp_path, every=10_000, keep=1):
        train(model, 1500, rate=0, batch=lambda step: 1e4 if step % 50 == 49 else 1)
    assert len(recorded_steps(tmp_path)) <= 1 + 2 * 8


def test_a_nan_outside_the_model_warns_and_is_a_finding_though_it_passes(tmp_path, recwarn):
    model = layers()
    with gedump.watch(model, tmp_path) as watch:
        for step in range(4):
            labels = torch.full((4,), -100 if step == 2 else 1)
            nn.functional.cross_entropy(model(torch.ones(4, 8)), labels).backward()
            watch.step()
    assert "loss is nan in step 2" in str(recwarn.pop(RuntimeWarning).message)
    assert gedump.analyze(tmp_path).conclusion.headline == "The loss became nan at step 2"


def test_the_scale_and_the_skipped_updates_are_taken_out(tmp_path):
    model, scaler, wanted = layers(), torch.amp.GradScaler("cpu", 2.0**19, growth_interval=2), []
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with gedump.watch(model, tmp_path):
        for _ in range(12):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = model(torch.ones(4, 8)).float().square().mean()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            if math.isfinite(norm := nn.utils.clip_grad_norm_(model.parameters(), 1e9).item()):
                wanted += [loss.item(), norm, scaler.get_scale()]
            scaler.step(optimizer)
            scaler.update()
    found = [
        line[key] for line in gedump.load(tmp_path).history() for key in ("loss", "grad_norm", "loss_scale")
    ]
    assert 9 < len(wanted) < 36
    assert found[: len(wanted)] == pytest.approx(wanted)
    assert gedump.analyze(tmp_path).exit_status == 0


def test_a_factor_that_comes_later_is_no_scale(tmp_path):
    model = layers()
    with gedump.watch(model, tmp_path) as watch:
        for step in range(20):
            (model(torch.ones(8)).square().mean() * (2.0**116 if step >= 10 else 1)).backward()
            model.zero_grad()
            watch.step()
    conclusion = gedump.analyze(tmp_path).conclusion
    assert (conclusion.cause, "step 10" in conclusion.headline) == ("loss_spike", True)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="this torch cannot compile under this Python's hooks")
@pytest.mark.parametrize("way", ["wrapped", "in place", "with backward"])
def test_a_compiled_model_has_a_history(tmp_path, way):
    wanted, model = train(layers(), 4), layers()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def passes(batch):
        model(batch).square().mean().backward()

    torch.compiler.reset()
    with warnings.catch_warnings(record=True) as told, gedump.watch(None, tmp_path):
        if way == "in place":
            model.compile(backend="aot_eager")
        if way == "with backward":
            torch.compile(passes, backend="aot_eager")(torch.ones(4, 8))
            optimizer.step()
        else:
            train(model, 4, call=torch.compile(model, backend="aot_eager") if way == "wrapped" else None)
    history = gedump.load(tmp_path).history()
    assert [line["loss"] for line in history] == pytest.approx([loss for loss, _ in wanted][: len(history)])
    assert len(history) == (1 if way == "with backward" else 4)
    assert way == "with backward" or history[3]["grad_norm"] == pytest.approx(wanted[3][1])
    assert not [item for item in told if "ynamo" in str(item.message)]


def test_an_error_in_backward_has_no_frame_of_ours_and_the_engine_is_put_back(tmp_path):
    engine, loss = torch.autograd.Variable._execution_engine, torch.ones(1, requires_grad=True).exp().sum()
    loss.backward()
    with gedump.watch(None, tmp_path), pytest.raises(RuntimeError, match="second time") as raised:
        loss.backward()
    assert "/recording/pytorch/" not in "".join(traceback.format_tb(raised.tb))
    assert torch.autograd.Variable._execution_engine is engine


def test_compare_begins_with_the_set_up_which_holds_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2")
    for name, rate in ("mine", 0.011), ("golden", 0.01):
        monkeypatch.setenv("HCCL_DETERMINISTIC", name)
        with gedump.watch(model := layers(), tmp_path / name):
            train(model, 2, rate=rate)
    text = comparison_text(gedump.compare(tmp_path / "mine", tmp_path / "golden"))
    assert text.startswith(
        "Set-up   lr 0.011 against 0.01\n         HCCL_DETERMINISTIC mine against golden\n\n"
    )
    assert not any("hunter2" in path.read_text() for path in tmp_path.glob("*/records/*"))


@pytest.mark.filterwarnings("ignore:gedump")
def test_a_nan_that_makes_the_scaler_skip_for_ever_shows_before_the_job_ends(tmp_path):
    model, scaler = layers(), torch.amp.GradScaler("cpu", 1024)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with gedump.watch(model, tmp_path, every=100):
        for step in range(12):
            optimizer.zero_grad()
            scaler.scale(model(torch.full((8,), math.nan if step >= 5 else 1.0)).square().mean()).backward()
            scaler.step(optimizer)
            scaler.update()
        assert "became nan at step 5" in gedump.analyze(tmp_path).failures[0].conclusion.headline
    assert recorded_steps(tmp_path) == [0, 5]


def test_two_sound_runs_agree_in_steps_that_are_far_apart(tmp_path):
    for name, dtype in ("mine", torch.bfloat16), ("golden", torch.float32):
        with gedump.watch(model := layers(), tmp_path / name, every=10, tensors=True):
            train(model, 31, call=torch.autocast("cpu", dtype, dtype != torch.float32)(model))
    assert gedump.compare(tmp_path / "mine", tmp_path / "golden").first_divergence is None


@pytest.mark.parametrize("first_scale", [1.0, 8.0])
def test_a_scale_that_begins_low_is_no_divergence(tmp_path, first_scale):
    model, scaler = layers(), torch.amp.GradScaler("cpu", first_scale, growth_interval=2)
    optimizer = torch.optim.SGD(model.parameters(), 0)
    with gedump.watch(model, tmp_path, every=100):
        for _ in range(30):
            scaler.scale(loss := model(torch.ones(8)).square().mean()).backward()
            scaler.step(optimizer)
            scaler.update()
    assert {line["loss"] for line in gedump.load(tmp_path).history()} == {loss.item()}


@pytest.mark.filterwarnings("ignore:gedump")
def test_a_nan_of_the_loss_leads_the_gradients_that_it_spoils(tmp_path):
    with gedump.watch(model := layers(), tmp_path):
        train(model, 3, call=lambda batch: model(batch) * math.nan)
    findings = gedump.analyze(tmp_path)
    assert (findings.conclusion.cause, findings.verdict.step) == ("nan_loss", 0)


def test_many_optimizers_in_one_step_count_as_one_round(tmp_path, monkeypatch):
    """Each weight is updated inside the backward pass, and only the first layer has copies."""
    model = layers(4)
    shared = set(model[0].parameters())
    holders = lambda weight: (0, 1) if weight in shared else ()  # noqa: E731
    monkeypatch.setattr("gedump.recording.pytorch.history.copies.holders_in_megatron", holders)
    for weight in model.parameters():
        own = torch.optim.SGD([weight], 0.01)
        weight.register_post_accumulate_grad_hook(lambda _, own=own: own.step())
    with gedump.watch(model, tmp_path):
        for _ in range(5):
            model(torch.ones(8)).sum().backward()
    (path,) = tmp_path.glob("records/*.history.jsonl")
    assert [json.loads(line).get("round", 0) for line in path.read_text().splitlines()[2:]] == list(range(6))
