"""What `gedump run` asks of torch_npu. Both it and torch are stand-ins here."""

import pytest

from synth.launching import start

pytestmark = pytest.mark.slow

TORCH = """
from types import SimpleNamespace as Names
__version__, version, _C = "2.9", Names(cuda=None), Names(_distributed_c10d=Names())
distributed = Names(
    is_available=lambda: True, is_initialized=lambda: True, get_backend=lambda: "undefined",
    get_rank=lambda: 0, get_world_size=lambda: 1,
)
"""
TORCH_NPU = """
import atexit, json, os, torch
from types import SimpleNamespace as Names
counts = {"last_enqueued_collective": "5", "last_completed_collective": "5"}
def check_device():
    if not counts:
        print("used after the shutdown")
def as_json(with_entries=True, only_open=False):
    check_device()
    if with_entries:
        print("entries")
    return json.dumps({"pg_status": {"0": counts}})
def as_pickle(*options):
    print("entries")
    return b"pickle"
class NPUGraph:
    def capture_begin(self): pass
npu, _C = Names(NPUGraph=NPUGraph), Names(_distributed_c10d=Names(_dump_hccl_trace=as_pickle))
if "IS_OLD" not in os.environ:
    _C._distributed_c10d._dump_hccl_trace_json = as_json
atexit.register(counts.clear)
"""
STALLS = """
torch_npu.counts["last_enqueued_collective"] = "6"
while not glob.glob(os.environ["GEDUMP_RUN_FOLDER"] + "/.gedump/answer*"):
    time.sleep(0.05)
exit(1)
"""


def run(folder, script, **environ):
    for name, source in ("torch", TORCH), ("torch_npu", TORCH_NPU):
        (folder / f"{name}.py").write_text(source)
    script = f"import glob, os, time, torch_npu\n{script}"
    job = start(folder, "-c", script, options=["--stall", "1"], PYTHONPATH=str(folder), **environ)
    return *job.communicate(timeout=60), sorted(path.name for path in folder.glob("evidence/*/stall/*"))


def test_a_job_that_does_not_stall_is_asked_for_entries_only_at_its_end_and_before_the_shutdown(tmp_path):
    assert run(tmp_path, "time.sleep(2.2); print('ends')")[::2] == ("ends\nentries\n", [])
    assert [path.name for path in tmp_path.glob("evidence/*/hccl*")] == ["hccl_times_rank_0"]


def test_the_entries_of_a_group_that_was_destroyed_with_an_open_call_are_not_read(tmp_path):
    script = 'time.sleep(1); torch_npu.counts["last_enqueued_collective"] = "6"\n'
    assert run(tmp_path, script + "torch_npu.torch.distributed.is_initialized = lambda: False")[0] == ""


def test_a_stall_saves_the_entries_and_the_stack(tmp_path):
    assert run(tmp_path, STALLS)[2] == ["hccl_trace_rank_0", "trace_rank_0_py_traceback"]


@pytest.mark.parametrize(
    ("script", "environ"),
    [
        ("torch_npu.npu.NPUGraph().capture_begin()", {}),
        ("", {"HCCL_ASYNC_ERROR_HANDLING": "0"}),
        ("", {"TORCH_HCCL_BLOCKING_WAIT": "1"}),
    ],
)
def test_entries_that_may_point_to_freed_events_are_never_read(tmp_path, script, environ):
    assert run(tmp_path, script + STALLS, **environ)[::2] == ("", ["trace_rank_0_py_traceback"])


def test_an_old_release_gets_a_clear_message(tmp_path):
    assert "release 7.1 or later" in run(tmp_path, "time.sleep(1)", IS_OLD="1")[1]


def test_an_open_stall_stays_if_a_wrapper_hides_the_failure(tmp_path):
    assert "hccl_trace_rank_0" in run(tmp_path, STALLS.replace("exit(1)", "os._exit(0)"))[2]


def test_a_second_stall_is_saved_after_the_first_has_passed(tmp_path):
    passes = STALLS.replace("exit(1)", 'torch_npu.counts["last_completed_collective"] = "6"')
    second = STALLS.replace('"6"', '"7"').replace("answer*", "answer-2*")
    run(tmp_path, passes + second)
    assert [path.name for path in tmp_path.glob("evidence/[!.]*/stall*")] == ["stall.2"]
