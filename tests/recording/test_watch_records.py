"""Whose a record is, which of its steps stay, and how it ends."""

import json
import math
import multiprocessing
import os
import shutil
import signal

import pytest

import gedump
from torch_or_skip import nn, on_each_device, torch

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:gedump")]


def record(folder, values, **options):
    """One step for each value."""
    model = nn.Tanh()
    with gedump.watch(model, folder, **options) as watch:
        for value in values:
            model(torch.full([4], value))
            watch.step()


def steps_in(folder):
    return sorted(int(path.name[4:]) for path in folder.glob("step*"))


def in_a_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()


class Spoiling(nn.Module):
    """Gives a constant in the steps that it has one for."""

    def __init__(self, values):
        super().__init__()
        self.values, self.step = values, -1

    def forward(self, x):
        self.step += 1
        return torch.full_like(x, self.values.get(self.step, 1)).half()


@on_each_device
@pytest.mark.parametrize(
    ("early", "late", "kind"),
    [({}, 65504, "saturation"), ({6: math.inf}, math.nan, "nan"), ({6: math.inf}, math.inf, "inf")],
)
def test_each_new_kind_of_fault_stays_with_the_steps_before_it(tmp_path, device, early, late, kind):
    model = nn.Sequential(Spoiling(early), nn.Tanh(), Spoiling({12: late}))
    with gedump.watch(model, tmp_path, keep=2) as watch:
        for _ in range(30):
            model(torch.ones(4).to(device))
            watch.step()
    assert steps_in(tmp_path) == [0, 1, *([4, 5, 6] if early else []), 10, 11, 12, 28, 29]
    findings = gedump.analyze(tmp_path)
    assert (findings.verdict.kind, findings.verdict.step) == (kind, 12)
    assert f"removed the steps {'2-3, 7-9' if early else '2-9'}, 13-27" in findings.notes[0]


def test_a_fault_that_repeats_does_not_fill_the_disk(tmp_path):
    record(tmp_path, [1.0, 1.0] + [math.nan] * 40, keep=1)
    assert steps_in(tmp_path) == [0, 1, 2, 41]


def test_chosen_steps_all_stay(tmp_path):
    record(tmp_path, [1.0] * 30, steps="3-25", keep=1)
    assert steps_in(tmp_path) == list(range(3, 26))


@on_each_device
def test_a_servers_steps_end_by_themselves_and_reach_the_disk_at_once(tmp_path, device):
    model, head = nn.ReLU(), nn.Tanh()
    with gedump.watch(None, tmp_path, keep=2), torch.inference_mode():
        for request in range(20):
            head(model(torch.full([4], math.nan if request == 19 else 1.0).to(device)))
        assert gedump.analyze(tmp_path).verdict.step == 19
    assert steps_in(tmp_path) == [0, 1, 17, 18, 19]


@pytest.mark.parametrize(
    ("calls", "ends_a_step", "steps"), [(100, False, [0]), (250, False, [0, 1, 2]), (250, True, [1])]
)
def test_a_step_of_a_given_model_ends_by_itself_only_when_it_is_long(tmp_path, calls, ends_a_step, steps):
    with gedump.watch(model := nn.Identity(), tmp_path) as watch, torch.no_grad():
        if ends_a_step:
            watch.step()
        for _ in range(calls):
            model(torch.ones(1))
    assert steps_in(tmp_path) == steps


def test_a_restart_overwrites_nothing_and_the_report_tells_the_runs_apart(tmp_path):
    record(tmp_path / "mine", [1.0, math.nan])
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.json")}
    record(tmp_path / "mine", [2.0] * 30)
    assert {path: path.read_bytes() for path in before} == before
    findings = gedump.analyze(tmp_path / "mine")
    assert (findings.verdict.run, findings.hosts) == ("1", ["mine"])
    assert "a later run in these files shows no failure" in findings.notes
    record(tmp_path / "golden", [2.0] * 30)
    assert gedump.compare(tmp_path / "mine", tmp_path / "golden").exit_status == 0


def test_steps_without_a_record_are_an_earlier_run(tmp_path):
    record(tmp_path, [math.nan])
    shutil.rmtree(tmp_path / "records")
    record(tmp_path, [1.0, 1.0])
    findings = gedump.analyze(tmp_path)
    assert (findings.verdict.run, findings.conclusion.rule) == ("1", "end_of_step")


def test_a_forked_child_has_its_own_record_without_its_parents_entries(tmp_path):
    with gedump.watch(model := nn.Identity(), tmp_path):
        model(torch.ones(1))
        in_a_child(lambda: model(torch.ones(2)))
        in_a_child(lambda: None)
        model(torch.ones(3))
    dumps = [json.loads(path.read_text())["data"].values() for path in tmp_path.glob("step0/*/dump.json")]
    assert sorted([entry["output"][0]["shape"][0] for entry in dump] for dump in dumps) == [[1, 3], [2]]
    findings = gedump.analyze(tmp_path)
    assert (findings.exit_status, findings.notes) == (0, [])


def test_a_loaders_workers_leave_no_record(tmp_path):
    loader = torch.utils.data.DataLoader(
        torch.ones(4, 2),
        num_workers=1,
        collate_fn=lambda items: nn.ReLU()(items[0]),
        multiprocessing_context="fork",
    )
    with gedump.watch(None, tmp_path):
        list(map(nn.Tanh(), loader))
    assert [path.name for path in tmp_path.glob("records/*.record.json")] == [
        f"proc{os.getpid()}.record.json"
    ]


@pytest.mark.parametrize(
    ("end", "expected"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "has no end in step 1"),
        (lambda: {}["labels"], "KeyError: 'labels'"),
        (lambda: exit(3), "SystemExit: 3"),
        (lambda: exit(0), None),
    ],
)
def test_a_record_says_how_it_ended(tmp_path, end, expected):
    def job():
        with gedump.watch(model := nn.Identity(), tmp_path) as watch:
            model(torch.ones(1))
            watch.step()
            end()

    in_a_child(job)
    findings = gedump.analyze(tmp_path)
    assert findings.exit_status == (2 if expected else 0)
    assert not expected or expected in findings.conclusion.evidence[0].text


def test_a_mask_does_not_use_up_the_kind_of_a_saturation(tmp_path):
    model = nn.Module()
    model.forward = lambda high: torch.tensor([-65504, high, 0]).half()
    with gedump.watch(model, tmp_path, keep=1) as watch:
        for step in range(9):
            model(5.0 if step == 4 else 0.0)
            watch.step()
    assert steps_in(tmp_path) == [0, 3, 4, 8]
