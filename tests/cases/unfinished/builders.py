import math

from cases import case
from synth.modules import call, tensor, write_record, write_step

RAISED = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n{}: 1\n'


def rank(root, number, result=2.0, **record):
    write_step(root, {"Module.a.Linear.forward.0": call(tensor(1.0), tensor(result))}, f"rank{number}")
    write_record(root, f"rank{number}", steps=1, **record)


def launch(folder, log, **record):
    write_record(folder, "run", **record)
    (folder / "stderr.log").write_text(log)


@case(None)
def all_ranks_finished_and_keep_removed_steps(root):
    rank(root, 0, removed=[[1, 1], [3, 90]])
    rank(root, 1)


@case("unfinished", [], "unknown")
def one_rank_stopped_recording_and_one_was_killed(root):
    rank(root, 0, ending=None)
    rank(root, 1, ending="stopped", reason="OSError: [Errno 28] No space left on device")


@case("unfinished", [], "unknown")
def an_exception_left_the_block(root):
    rank(root, 0, ending="raised", reason="KeyError: 'labels'")


@case(None)
def the_unfinished_rank_is_filtered_out(root):
    rank(root, 0)
    rank(root, 1, ending=None)
    return "--rank", "0"


@case("nan", [1], "shown")
def beside_a_failure_a_missing_end_is_only_a_note(root):
    rank(root, 0, ending=None)
    rank(root, 1, math.nan, ending=None)


@case("undecided", [], "unknown")
def an_empty_record_is_no_all_clear(root):
    rank(root, 0)
    (root / "records" / "rank0.record.json").write_text("")


@case("nan", [1], "shown")
def a_rank_that_the_restart_lacks_stays_in_its_own_run(root):
    rank(root, 0)
    rank(root, 1, math.nan)
    rank(root / "attempt2", 0, began=100, updated=110, attempt=2)


@case("nan", [1], "shown")
def a_rank_that_the_first_run_lacks_joins_the_restart(root):
    rank(root, 0, math.inf)
    rank(root / "attempt2", 0, began=100, updated=110, attempt=2)
    rank(root, 1, math.nan, began=100, updated=110)


@case("unfinished", [], "unknown")
def the_latest_launch_was_killed_and_an_earlier_one_failed(root):
    launch(root / "node", RAISED.format("KeyError"), exit_status=1)
    launch(root / "node.2", "[INFO] step 1\n", began=11, updated=12, ending=None)


@case("host_error", [], "shown")
def a_launch_without_a_record_is_older(root):
    launch(root / "node.2", RAISED.format("ValueError"), exit_status=1)
    (root / "node").mkdir()
    (root / "node" / "stderr.log").write_text(RAISED.format("KeyError"))


@case("host_error", [], "shown")
def hosts_whose_clocks_differ_a_little_are_one_launch(root):
    launch(root / "a", RAISED.format("KeyError"), host="a", exit_status=1)
    launch(root / "b", "[INFO] step 1\n", host="b", began=200, updated=210, ending=None)


@case("unfinished", [], "unknown")
def the_copy_of_the_output_is_cut(root):
    reason = "the copy of the output is not whole (No space left on device)"
    launch(root / "node", "[INFO] step 1\n", ending="stopped", reason=reason, exit_status=0)
