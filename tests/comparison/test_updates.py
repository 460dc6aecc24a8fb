"""Runs that train."""

import copy

import pytest

import gedump
from torch_or_skip import nn, torch

pytestmark = pytest.mark.torch
RECORDS = [{}, {"tensors": True}, {"tensors": True, "operators": True}]


def network():
    """The first bias has a true gradient of zero. ReLU and the pooling have kinks."""
    torch.manual_seed(0)
    features = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*features, nn.Linear(16 * 25, 64), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, 10))


def train(model, optimizer, steps, is_mixed=False):
    for step in steps:
        batch = torch.randn(8, 3, 12, 12, generator=torch.Generator().manual_seed(step))
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
            loss = nn.functional.cross_entropy(model(batch.to(model[0].weight.dtype)), torch.arange(8))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def record(folder, model, steps=4, rate=1e-4, is_mixed=False, **options):
    with gedump.watch(model, folder, **options):
        train(model, torch.optim.AdamW(model.parameters(), rate), range(steps), is_mixed)
    return folder


@pytest.mark.parametrize("options", RECORDS, ids=str)
def test_healthy_training_agrees_in_any_precision(tmp_path, options):
    golden = record(tmp_path / "golden", network(), **options)
    mixed = record(tmp_path / "mixed", network(), is_mixed=True, **options)
    exact = record(tmp_path / "exact", network().double(), **options)
    assert [gedump.compare(mine, golden).first_divergence for mine in (mixed, exact)] == [None, None]


def test_updates_that_were_not_kept_have_added_their_rounding(tmp_path):
    runs = (
        record(tmp_path / str(mixed), network(), 20, is_mixed=mixed, tensors=True, keep=1)
        for mixed in (True, False)
    )
    assert gedump.compare(*runs).exit_status == 0


def test_a_fault_in_a_later_step_of_mixed_precision_is_still_found(tmp_path):
    model, calls = network(), iter(range(9))
    model[5].forward = lambda x: nn.Linear.forward(model[5], x) * (1.1 if next(calls) == 3 else 1)
    mine = record(tmp_path / "mine", model, is_mixed=True, tensors=True)
    first = gedump.compare(mine, record(tmp_path / "golden", network(), tensors=True)).first_divergence
    assert (first.op_name, first.step) == ("Module.5.Linear.forward.0", 3)


def test_another_learning_rate_shows_in_the_weights_of_the_next_step(tmp_path):
    runs = (record(tmp_path / str(rate), network(), rate=rate, tensors=True) for rate in (1.1e-3, 1e-3))
    first = gedump.compare(*runs).first_divergence
    assert (first.step, first.parameter, "update" in "".join(first.evidence)) == (1, "weight", True)


@pytest.mark.parametrize("is_mixed", [False, True])
@pytest.mark.parametrize("has_its_state", [True, False])
def test_a_resumed_run_differs_if_it_has_lost_the_optimizers_state(tmp_path, has_its_state, is_mixed):
    golden, model = record(tmp_path / "golden", network(), 6, 1e-3, is_mixed, tensors=True), network()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    train(model, optimizer, range(3), is_mixed)
    resumed = copy.deepcopy(model)
    new_optimizer = torch.optim.AdamW(resumed.parameters(), 1e-3)
    if has_its_state:
        new_optimizer.load_state_dict(optimizer.state_dict())
    with gedump.watch(resumed, tmp_path / "mine", tensors=True):
        train(resumed, new_optimizer, range(3, 5), is_mixed)
    result = gedump.compare(tmp_path / "mine", golden, step_offset=3)
    assert result.exit_status == (0 if has_its_state else 1)
    assert has_its_state or (result.first_divergence.step, result.first_divergence.parameter) == (1, "weight")


@pytest.mark.parametrize("rate", [0, 3e-4])
def test_a_wrong_update_is_found_though_it_is_smaller_than_the_rounding_of_the_weights(tmp_path, rate):
    mine = record(tmp_path / "mine", network(), 2, rate, is_mixed=True, tensors=True)
    first = gedump.compare(mine, record(tmp_path / "golden", network(), 2, tensors=True)).first_divergence
    assert (first.step, first.parameter, "the update before this step" in first.evidence[0]) == (
        1,
        "weight",
        True,
    )


@pytest.mark.parametrize("options", RECORDS, ids=str)
@pytest.mark.parametrize("factor", [1, 2])
def test_a_loss_scale_is_no_difference_and_hides_none(tmp_path, factor, options):
    for side, is_half in ("mine", True), ("golden", False):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32))
        model[0].weight.register_hook(lambda gradient, times=factor**is_half: times * gradient)
        scaler = torch.amp.GradScaler("cpu", 1024, enabled=is_half)
        with gedump.watch(model, tmp_path / side, **options):
            with torch.autocast("cpu", torch.float16, enabled=is_half):
                result = model(torch.randn(16, 32))
            scaler.scale(result.float().square().mean()).backward()
    result = gedump.compare(tmp_path / "mine", tmp_path / "golden")
    first = result.first_divergence
    hook = "Aten.mul.4.backward" if "operators" in options else "Module.0.Linear.parameters_grad.0"
    assert (first and first.op_name) == (None if factor == 1 else hook)
    assert "loss scale is 1024 times" in "".join(result.notes)
