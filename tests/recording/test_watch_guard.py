"""Whatever happens to `watch`, the job runs as it would without it."""

import gc
import math
import pickle
import shutil
import signal
import threading
import warnings
import weakref

import pytest

import gedump
from torch_or_skip import nn, on_each_device, torch

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:gedump")]


def ending(folder):
    findings = gedump.analyze(folder)
    return findings.exit_status, findings.conclusion and findings.conclusion.cause


def fail(*_, **__):
    raise KeyError("ours")


@pytest.mark.parametrize(
    "place",
    [
        "observer.describe",
        "step_files.users_line",
        "gradients.true_gradient",
        "operators._plan",
        "history.measures.lane_sums",
        "faults.Faults.judge",
        "step_files.StepFiles.close",
    ],
)
@on_each_device
def test_a_failure_of_ours_stops_only_the_recording(tmp_path, monkeypatch, capfd, place, device):
    model = nn.Linear(4, 4).to(device)
    with gedump.watch(model, tmp_path, operators=True) as watch:
        for step in range(4):
            if step == 2:
                monkeypatch.setattr(f"gedump.recording.pytorch.{place}", fail)
            model(torch.ones(4).to(device)).sum().backward()
            watch.step()
    assert model.bias.grad.tolist() == [4] * 4
    assert capfd.readouterr().err.count("stopped recording") == 1
    assert ending(tmp_path) == (2, "unfinished")
    assert "in step 2: KeyError" in gedump.analyze(tmp_path).conclusion.evidence[0].text


def test_a_folder_that_cannot_be_made_does_not_end_the_job(tmp_path, capfd):
    (tmp_path / "file").touch()
    with gedump.watch(model := nn.Identity(), tmp_path / "file" / "dumps") as watch:
        model(torch.ones(1))
        watch.step()
    assert "Not a directory" in capfd.readouterr().err
    assert not nn.modules.module._global_forward_pre_hooks


def test_a_removed_folder_is_not_made_again(tmp_path):
    with gedump.watch(model := nn.Identity(), tmp_path / "dumps") as watch:
        for step in range(4):
            model(torch.full([4], math.nan if step == 0 else 1.0))
            watch.step()
            if step == 1:
                shutil.rmtree(tmp_path / "dumps", ignore_errors=True)
    assert list(tmp_path.iterdir()) == []


def test_warnings_that_are_errors_do_not_reach_the_job(tmp_path, capfd):
    model = nn.Linear(4, 4)
    with warnings.catch_warnings(), gedump.watch(model, tmp_path) as watch:
        warnings.simplefilter("error")
        result = model(torch.full([4], math.nan))
        pickle.dumps([result, model])
        watch.step()
    assert "NaN in step 0" in capfd.readouterr().err
    assert ending(tmp_path) == (1, "nan")


@pytest.mark.parametrize("signature", ["two arguments", "any arguments"])
def test_what_a_signal_handler_of_the_job_raises_reaches_the_job(tmp_path, monkeypatch, signature):
    def with_two(number, frame):
        raise TimeoutError

    monkeypatch.setattr(
        "gedump.recording.pytorch.observer.describe", lambda _: signal.raise_signal(signal.SIGUSR1)
    )
    previous = signal.signal(
        signal.SIGUSR1, with_two if signature == "two arguments" else lambda *given: {}[1]
    )
    try:
        with pytest.raises((TimeoutError, KeyError)), gedump.watch(model := nn.Identity(), tmp_path):
            model(torch.ones(1))
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert ending(tmp_path) == (2, "unfinished")


def test_threads_share_a_record(tmp_path):
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(10)))
    # Gradients that add up from zero would look like a divergence.
    model[-1].bias.grad = torch.full((4,), 1000.0)

    def work():
        for _ in range(60):
            model(torch.ones(4)).sum().backward()
            watch.step()

    with gedump.watch(model, tmp_path) as watch:
        threads = [threading.Thread(target=work) for _ in range(3)]
        for action in threading.Thread.start, threading.Thread.join:
            list(map(action, threads))
    assert (model[-1].bias.grad.tolist(), ending(tmp_path)) == ([1180] * 4, (0, None))


@pytest.mark.parametrize("is_given", [True, False])
@pytest.mark.parametrize("options", [{}, {"operators": True, "tensors": True}])
def test_a_deleted_model_is_freed_within_its_step(tmp_path, is_given, options):
    model = nn.Linear(4, 4)
    with gedump.watch(model if is_given else None, tmp_path, **options):
        model(torch.ones(4)).sum().backward()
        references = [weakref.ref(item) for item in (model, model.weight, model.weight.untyped_storage())]
        del model
        gc.collect()
        assert [reference() for reference in references] == [None] * 3


def test_weights_can_be_swapped(tmp_path):
    with gedump.watch(model := nn.Linear(4, 4), tmp_path, tensors=True), torch.no_grad():
        model(torch.ones(4))
        torch.utils.swap_tensors(model.weight, nn.Parameter(torch.full((4, 4), math.nan)))
        model(torch.ones(4))
    assert gedump.analyze(tmp_path).verdict.is_weight


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(4, 4), nn.GELU())

    def forward(self, x):
        return torch.utils.checkpoint.checkpoint(self.block, x, use_reentrant=False)


@pytest.mark.parametrize("way", ["wrapped", "in place", "forward", "function"])
@pytest.mark.parametrize("was_run_before", [False, True])
def test_compiled_code_stays_one_graph_and_is_no_all_clear(tmp_path, way, was_run_before):
    torch.compiler.reset()
    model, graphs, x = Checkpointed(), [], torch.ones(2, 4)
    expected, call = model(x), model
    options = {"backend": lambda graph, _: graphs.append(graph) or graph.forward, "fullgraph": True}
    if way == "wrapped":
        call = torch.compile(model, **options)
    elif way == "in place":
        model.compile(**options)
    elif way == "forward":
        model.forward = torch.compile(model.forward, **options)
    else:
        call = torch.compile(lambda x: model(x), **options)
    if was_run_before:
        call(x)
    with gedump.watch(model, tmp_path) as watch, warnings.catch_warnings():
        warnings.filterwarnings("error", "Using `torch.compile")
        for _ in range(3):
            assert torch.equal(call(x), expected)
            watch.step()
    assert 1 <= len(graphs) <= 1 + was_run_before
    assert gedump.analyze(tmp_path).exit_status == 2


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("transform", ["vmap", "grad", "trace", "meta", "freed", "sparse", "flops"])
def test_tensors_without_plain_values_are_left_alone(tmp_path, transform):
    def with_freed_storage(model, x):
        view = x.clone()[1:]
        view.untyped_storage().resize_(0)
        return nn.Identity()(view).numel()

    def flops(model, x):
        from torch.utils._python_dispatch import TorchDispatchMode

        class Counting(TorchDispatchMode):
            calls = 0

            def __torch_dispatch__(self, op, types, args=(), kwargs=None):
                self.calls += 1
                return op(*args, **(kwargs or {}))

        with Counting() as mode:
            model(x[::2])
        return mode.calls

    work = {
        "vmap": lambda model, x: torch.vmap(model)(x).tolist(),
        "grad": lambda model, x: torch.func.grad(lambda x: model(x).sum())(x).tolist(),
        "trace": lambda model, x: len(list(torch.jit.trace(model, x).graph.nodes())),
        "meta": lambda model, x: nn.ReLU()(x.to("meta")).shape,
        "freed": with_freed_storage,
        "sparse": lambda model, x: nn.Identity()(x.to_sparse())._nnz(),
        "flops": flops,
    }[transform]
    if transform == "trace" and not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no tracer")
    model, x = nn.Tanh(), torch.ones(3, 4)
    expected = work(model, x)
    with gedump.watch(None, tmp_path):
        model(x)
        assert work(model, x) == expected
    assert ending(tmp_path) == (0, None)


def test_an_old_torch_gets_a_clear_message(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.1.0+cpu")
    with pytest.raises(gedump.GedumpError, match=r"torch 2\.5 or later"):
        gedump.watch(nn.Identity(), tmp_path)


def test_keyword_arguments_are_recorded(tmp_path):
    with gedump.watch(model := nn.Tanh(), tmp_path):
        model(input=torch.full([4], math.nan))
    assert gedump.analyze(tmp_path).verdict.source == "outside"


@pytest.mark.filterwarnings("ignore")
def test_a_strict_export_works_and_leaves_no_gap(tmp_path):
    with gedump.watch(model := nn.Sequential(nn.Linear(4, 4)), tmp_path):
        torch.export.export(model, (torch.ones(4),), strict=True)
        model(torch.ones(4))
    assert ending(tmp_path) == (0, None)


def test_odd_tensors_and_modules_do_not_stop_the_recording(tmp_path):
    unhashable = type("Unhashable", (nn.Identity,), {"__hash__": None})()
    with gedump.watch(None, tmp_path, operators=True):
        unhashable(nn.Identity()(torch.tensor([1.0, 3.0]).expand(1 << 40, 2)))
        nn.Tanh()(torch.ones(0))
        torch.func.jvp(lambda x: x * torch.ones(2), (torch.ones(2),), (torch.ones(2),))
    assert ending(tmp_path) == (0, None)
    stats = gedump.load(tmp_path)["Module.Identity.forward.0"].outputs[0].stats
    assert (stats.count, stats.sum) == (1 << 41, 1 << 42)


def test_a_call_whose_step_another_thread_has_ended_keeps_its_entry(tmp_path):
    def forward(x):
        if x < 0:
            other = threading.Thread(target=torch.no_grad()(model), args=(-x,))
            other.start()
            other.join()
        return x.log()

    model = nn.Module()
    model.forward = forward
    with gedump.watch(None, tmp_path), torch.no_grad():
        model(-torch.ones(1))
    findings = gedump.analyze(tmp_path)
    assert (len({row["op_name"] for row in gedump.load(tmp_path).records()}), findings.exit_status) == (2, 1)
