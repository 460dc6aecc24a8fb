"""Which calls `check` takes, what it says of the others, and that the job does not notice it."""

import json
import os
import signal
import threading
import time
from pathlib import Path

import pytest

import gedump
from synth.checked import FAULTS, MARKS, blamed, checked, noise, planted, spoiling, tallies, times
from synth.launching import start
from synth.vendor.calls import CALLS
from torch_or_skip import nn, torch

pytestmark = MARKS
TESTS = str(Path(__file__).parent.parent)


def two_layers():
    torch.manual_seed(0)
    layers = nn.Sequential(
        nn.Linear(64, 96, bias=False), nn.GELU(), nn.Dropout(), nn.Linear(96, 64, bias=False)
    )
    return nn.Sequential(layers).bfloat16().to("npu")


def in_call(number, kernel):
    calls = iter(range(1, 10**6))
    return lambda right, *args: kernel(right, *args) if next(calls) == number else right(*args)


def test_the_first_wrong_operator_leads_with_its_module_its_line_and_its_pattern(tmp_path, cli):
    model, x = two_layers(), noise(37, 64)
    with planted("gelu", FAULTS["last channels skipped"].kernel), planted("mm", in_call(2, times(1.01))):
        findings = checked(tmp_path, lambda: model(x), model)
    assert blamed(findings) == ["aten::gelu", "aten::mm"]
    gelu, mm = findings.failures
    assert mm.conclusion.headline == "aten::mm gives a wrong result in 0.3"
    assert mm.culprit.startswith("aten::mm, bfloat16 [37, 96] x [96, 64], device 0     test_check_job.py:")
    assert mm.conclusion.evidence[0].text == "the output is 1.01 times the float64 result of the same inputs"
    assert gelu.spots.summary == "channels 93-95, in every row"
    assert {row.rstrip("#").count("#") for row in gelu.spots.map} == {0}
    result = cli("analyze", tmp_path, "--html", tmp_path / "page.html")
    assert gelu.spots.map[0] in result.stdout
    assert 'class="hit"' in (tmp_path / "page.html").read_text()


def test_a_backward_operator_has_the_module_of_its_forward_call(tmp_path):
    model, x = two_layers(), noise(37, 64)
    with planted("gelu_backward", times(1.05)):
        told = checked(tmp_path, lambda: model(x).sum().backward(), model).conclusion
    assert told.headline == "aten::gelu_backward gives a wrong result in 0.1, in the backward pass"


def test_by_default_the_first_call_of_each_kind_is_checked_and_a_seeded_few_of_the_rest(tmp_path):
    def work():
        for _ in range(300):
            x.neg(), x.T.neg(), x[:1].neg()

    x = noise(8, 8)
    counts = []
    for folder in tmp_path / "first", tmp_path / "second":
        checked(folder, work)
        counts.append(
            [
                tallies(folder)["aten::neg"][key]
                for key in ("calls", "kinds", "checked_kinds", "checked_calls")
            ]
        )
    assert counts[0] == counts[1]
    assert counts[0][:3] == [900, 3, 3]
    assert 3 < counts[0][3] < 30


def test_a_fault_in_one_late_call_needs_all_calls(tmp_path):
    x = noise(8, 8)
    with planted("neg", in_call(150, times(2))):
        told = checked(tmp_path, lambda: [x.neg() for _ in range(200)], calls="all").conclusion
    assert told.evidence[1].text == "it is wrong in 1 of 200 checked calls, first in step 0"


def test_scalars_that_change_in_every_step_do_not_make_new_kinds_for_ever(tmp_path):
    x = noise(8)
    checked(tmp_path, lambda: [x * (1 + at / 7) for at in range(500)])
    assert tallies(tmp_path)["aten::mul"]["kinds"] == 16


@pytest.mark.parametrize(
    ("only", "expected"), [("0.3", ["mm"]), ("0", ["mm", "gelu"]), ("aten::gelu", ["gelu"]), ("x", [])]
)
def test_only_chooses_modules_with_all_that_they_hold_or_operators(tmp_path, only, expected):
    model, x = two_layers().eval(), noise(37, 64)
    with planted("gelu", times(2)), planted("mm", times(2)):
        findings = checked(tmp_path, lambda: model(x), model, only=only)
    assert (blamed(findings), findings.exit_status) == (
        [f"aten::{name}" for name in expected],
        1 if expected else 2,
    )


@pytest.mark.parametrize("by_optimizer", [False, True])
def test_steps_chooses_steps(tmp_path, by_optimizer):
    model, x = two_layers(), noise(37, 64)
    optimizer = torch.optim.SGD(model.parameters())
    with planted("gelu", times(2)), gedump.check(model, tmp_path, steps="2-3", calls="all") as check:
        for _ in range(5):
            model(x).sum().backward()
            if by_optimizer:
                optimizer.step()
            check.step()
    assert (
        gedump.analyze(tmp_path).conclusion.evidence[1].text
        == "it is wrong in 2 of 2 checked calls, first in step 2"
    )


def test_step_ends_the_step_of_a_job_with_an_optimizer_and_no_module(tmp_path):
    weight = nn.Parameter(noise(8, 8))
    optimizer = torch.optim.SGD([weight])
    with planted("sin", times(2)), gedump.check(None, tmp_path, steps=2) as check:
        for _ in range(3):
            weight.sin().sum().backward()
            optimizer.step()
            check.step()
    assert blamed(gedump.analyze(tmp_path)) == ["aten::sin"]


@pytest.mark.parametrize("is_wrong", [False, True])
def test_the_jobs_results_and_its_random_numbers_stay_the_same(tmp_path, is_wrong):
    def train():
        model = two_layers()
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(3):
            model(torch.randn(37, 64).bfloat16().to("npu")).softmax(-1).square().sum().backward()
            optimizer.step()
        return [*(weight.detach().cpu() for weight in model.parameters()), torch.get_rng_state()]

    with planted("_softmax", times(1.5 if is_wrong else 1)):
        plain = train()
        with gedump.check(None, tmp_path, calls="all"):
            assert all(map(torch.equal, train(), plain))
    assert gedump.analyze(tmp_path).exit_status == is_wrong


def test_the_jobs_default_device_dtype_and_autocast_do_not_reach_the_reference(tmp_path):
    x = noise(64, 96, dtype=torch.float32)
    with torch.device("npu"), torch.autocast("npu", torch.bfloat16), torch.autocast("cpu"):
        findings = checked(tmp_path, lambda: (x @ x.T).softmax(-1).topk(3)[0] + torch.ones(3))
    assert (
        findings.exit_status,
        [tally["gaps"] for tally in tallies(tmp_path).values() if tally["gaps"]],
    ) == (0, [])


@pytest.mark.parametrize("order", [1, -1])
def test_watch_does_not_record_the_checks_arithmetic(tmp_path, order):
    def entries(folder):
        return list(json.loads(next(folder.glob("step0/*/dump.json")).read_text())["data"])

    model, x = two_layers(), noise(37, 64)
    with gedump.watch(model, tmp_path / "alone", operators=True):
        model(x)
    outer, inner = [
        gedump.watch(model, tmp_path / "both", operators=True),
        gedump.check(model, tmp_path / "both"),
    ][::order]
    with outer, inner:
        model(x)
    assert entries(tmp_path / "both") == entries(tmp_path / "alone")
    assert tallies(tmp_path / "both")["aten::mm"]["calls"] == 2
    assert gedump.analyze(tmp_path / "both").exit_status == 0


def test_a_model_in_another_thread_is_checked(tmp_path):
    model, x = two_layers(), noise(37, 64)
    thread = threading.Thread(target=lambda: (model(x), x.neg()))
    with planted("gelu", times(2)):
        assert blamed(checked(tmp_path, lambda: (thread.start(), thread.join()), model)) == ["aten::gelu"]
    assert "aten::neg" not in tallies(tmp_path)


def test_an_exception_of_the_job_passes_and_leaves_no_all_clear(tmp_path):
    x = noise(4, 5)
    with pytest.raises(RuntimeError, match="cannot be multiplied"), gedump.check(None, tmp_path):
        x.neg() @ x
    assert gedump.analyze(tmp_path).conclusion.cause == "unfinished"


def test_an_exception_of_the_jobs_signal_handler_is_not_taken_for_the_references(tmp_path):
    def handler(number, frame):
        raise TimeoutError

    def reference(x):
        signal.raise_signal(signal.SIGUSR1)

    x, previous = noise(4), signal.signal(signal.SIGUSR1, handler)
    with pytest.raises(TimeoutError), gedump.check(None, tmp_path, references={"aten::neg": reference}):
        x.neg()
    signal.signal(signal.SIGUSR1, previous)


def test_without_its_folder_the_job_runs_on(tmp_path, capfd):
    (tmp_path / "file").touch()
    with gedump.check(None, tmp_path / "file" / "checked"):
        assert noise(4).neg().shape == (4,)
    assert "the job runs on" in capfd.readouterr().err


def test_a_finding_stays_if_its_tensors_cannot_be_written(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("gedump.recording.checking.saved_call.TensorWriter.add", full)
    x = noise(8, 8)
    with planted("neg", times(2)):
        told = checked(tmp_path, x.neg).conclusion
    assert told.advice == ["the reproducer was not written: OSError: [Errno 28] No space left on device"]
    assert len(list((tmp_path / "checks").iterdir())) == 1


def test_compiled_code_prevents_an_all_clear(tmp_path):
    model, x = two_layers().eval(), noise(37, 64)
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    findings = checked(tmp_path, lambda: compiled(x).neg(), model)
    assert (findings.exit_status, "compiled code" in findings.problems[0].message) == (2, True)


def test_nothing_is_copied_while_a_graph_is_captured(tmp_path, monkeypatch):
    from synth.device import usage

    x = noise(8)
    monkeypatch.setattr(usage, "is_capturing", True)
    usage.reset()
    assert (checked(tmp_path, x.neg, nn.Identity()).exit_status, usage.waits) == (2, 0)


def test_random_operators_and_factorizations_are_named_as_left_out(tmp_path):
    x = noise(8, 8, dtype=torch.float32)
    findings = checked(
        tmp_path, lambda: (torch.rand_like(x), torch.linalg.svd(x), x + x, x * x, x / x, x - x)
    )
    assert findings.exit_status == 0
    assert "4 of 5 kinds" in findings.notes[0]
    assert (
        "random, and left out: aten::uniform_" in findings.notes[0] or "aten::rand_like" in findings.notes[0]
    )
    assert "no reference for aten::_linalg_svd" in findings.notes[0]


@pytest.fixture
def small_limits(monkeypatch):
    for module in "parts", "snapshot":
        monkeypatch.setattr(f"gedump.recording.checking.{module}.MAX_VALUES", 4000)


def last_value(rows):
    rows[-1, -1] += 50


LARGE_CALLS = {
    "mm": lambda x: x[:, :16] @ x[:16],
    "addmm": lambda x: torch.addmm(x[0], x[:, :16], x[:16]),
    "bmm": lambda x: x.view(4, 64, 64)[:, :, :8] @ x.view(4, 64, 64)[:, :8],
    "mul": lambda x: x * x[0],
    "add_": lambda x: x.add_(1),
    "embedding": lambda x: nn.functional.embedding(torch.tensor([5, 127, 5]).to("npu"), x),
}


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("name", LARGE_CALLS)
def test_a_large_call_is_checked_in_a_part_that_has_its_tail(tmp_path, name):
    x = noise(128, 128)
    findings = checked(tmp_path / "right", lambda: [LARGE_CALLS[name](x) for _ in range(3)], calls="all")
    assert (findings.exit_status, f"only a part was checked: aten::{name}" in " ".join(findings.notes)) == (
        0,
        True,
    )
    with planted(name, spoiling(last_value)):
        assert blamed(checked(tmp_path / "wrong", lambda: LARGE_CALLS[name](x))) == [f"aten::{name}"]


@pytest.mark.usefixtures("small_limits")
def test_some_tensors_of_a_long_list_are_checked(tmp_path):
    tensors = [noise(300, seed=at) for at in range(30)]
    assert checked(tmp_path, lambda: torch._foreach_mul_(tensors, list(range(30)))).exit_status == 0
    assert tallies(tmp_path)["aten::_foreach_mul_"]["remarks"] == ["in_part"]


@pytest.mark.parametrize("name", [name for name in CALLS if "paged" in name or "pa_kv" in name])
def test_only_the_used_blocks_of_a_large_cache_are_read(tmp_path, monkeypatch, name):
    op, args, kwargs = CALLS[name](torch.bfloat16)
    arguments = dict(zip((item.name for item in op._schema.arguments), args, strict=False)) | kwargs
    caches = ("key_cache", "value_cache") if "key_cache" in arguments else ("key", "value", "key_rope")
    limit = sum(item.numel() for item in arguments.values() if torch.is_tensor(item))
    for key, value in arguments.items():
        if torch.is_tensor(value):
            arguments[key] = (torch.cat([value] * 20) if key in caches else value).to("npu")
    monkeypatch.setattr("gedump.recording.checking.parts.MAX_VALUES", limit)
    assert checked(tmp_path, lambda: op(**arguments)).exit_status == 0
    assert tallies(tmp_path)[op._schema.name]["remarks"] == ["in_part"]


@pytest.mark.usefixtures("small_limits")
def test_if_the_large_calls_are_left_out_many_small_ones_give_no_all_clear(tmp_path):
    x = noise(128, 128)
    findings = checked(tmp_path, lambda: (x.softmax(0), [x[0, :size].neg() for size in range(1, 20)]))
    assert findings.exit_status == 2
    assert findings.problems[0].message.endswith(
        "19 of 20 kinds of call (19 of 20 calls); too large: aten::_softmax"
    )


def test_a_small_view_of_a_large_buffer_does_not_copy_the_buffer(tmp_path):
    from synth.device import usage

    buffer = torch.zeros(1 << 24).to("npu")
    usage.reset()
    assert checked(tmp_path, buffer[5_000_000:5_000_064].neg).exit_status == 0
    assert max(shape[0] for _, tensors in usage.launches for _, shape in tensors) < 1 << 20


JOB = """
import sys, torch, torch.distributed as dist
from synth.wrong_kernels import planted, times
rank, path, wrong_ranks = int(sys.argv[1]), sys.argv[2], sys.argv[3]
model = torch.nn.Linear(64, 64, bias=False).to("npu")
dist.init_process_group("gloo", f"file://{path}", rank=rank, world_size=2)
with planted("mm", times(1.01 if str(rank) in wrong_ranks else 1)):
    total = model(torch.ones(37, 64).to("npu")).sum().detach().cpu()
dist.all_reduce(total)
dist.destroy_process_group()
"""
LAUNCHER = """
import subprocess, sys
ranks = [subprocess.Popen([sys.executable, "-c", sys.argv[1], str(at), *sys.argv[2:]]) for at in range(2)]
sys.exit(max(rank.wait() for rank in ranks))
"""


@pytest.mark.parametrize(
    ("wrong_ranks", "status", "culprits"), [("-", 0, None), ("1", 1, [1]), ("01", 1, [])]
)
def test_run_checks_every_rank_of_an_unchanged_job(tmp_path, wrong_ranks, status, culprits):
    arguments = "-c", LAUNCHER, JOB, tmp_path / "store", wrong_ranks
    job = start(tmp_path, *arguments, options=["--check", "--watch"], PYTHONPATH=TESTS)
    printed = job.communicate(timeout=200)[1]
    findings = gedump.analyze(tmp_path / "evidence")
    assert (job.returncode, findings.exit_status) == (0, status), printed
    assert (findings.conclusion and findings.conclusion.culprit_ranks) == culprits
    assert ("aten::mm gives a wrong result" if status else "No checked operator is wrong") in printed


def test_a_finding_outlives_a_kill(tmp_path):
    if not (child := os.fork()):
        x = noise(8, 8)
        with planted("neg", times(2)), gedump.check(None, tmp_path):
            x.neg()
            os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(9)
    os.waitpid(child, 0)
    assert blamed(gedump.analyze(tmp_path)) == ["aten::neg"]
