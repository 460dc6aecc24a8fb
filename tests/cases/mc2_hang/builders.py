import json

import numpy as np

from cases import case
from synth.megamoe import Job, file_name, never_launches, pack
from synth.windows import write_stuck_job, write_window


def on_hosts(rank):
    return f"node{rank // 4}/{rank % 4}"


def windows(root, counts, odd=(), **usual):
    """Of four ranks. `odd` is what differs on rank 2, and `None` if it left no file."""
    paths = []
    for rank in range(4) if odd is not None else (0, 1, 3):
        options = {"counts": counts} | usual | dict(odd if rank == 2 else ())
        paths.append(write_window(root, rank, 4, *options.pop("counts"), **options))
    return paths


def stages(root, op_type, cores_by_rank, **options):
    for rank, cores in enumerate(cores_by_rank):
        records = [(stage, [10 + step if step <= stage else 0 for step in range(5)]) for stage in cores]
        (root / str(rank)).mkdir()
        (root / str(rank) / file_name(op_type)).write_bytes(pack(records, [0, 7], **options))


@case("stuck_core", [1], "shown", rule="stalled_rank")
def one_core_is_a_wave_behind(root):
    Job("a5", faults=[(1, 5, 4)]).write(root)


@case("stuck_core", [1, 6], "shown")
def two_ranks_stall_and_a_third_left_no_file(root):
    Job("a5", 8, faults=[(1, 2, 4), (6, 4, 6)]).write(root, without=[3])


@case("stuck_rank", [1], "inferred")
def ranks_that_are_assumed_make_the_verdict_inferred(root):
    Job("a3", faults=[(1, 2, 6)]).write(root)


@case("stuck_rank", [1], "shown")
def a_rank_table_makes_the_verdict_shown(root):
    Job("a3", faults=[(1, 2, 6)]).write(root / "a")
    devices = [{"device_id": rank, "rank_id": rank} for rank in range(4)]
    (root.parent / "table.json").write_text(
        json.dumps({"server_list": [{"server_id": "a", "device": devices}]})
    )
    return "--rank-table", "table.json"


@case("stuck_core", [5], "inferred")
def the_second_group_of_a_job_hangs(root):
    Job("a5").write(root, on_hosts)
    Job("a5", faults=[(1, 2, 4)]).write(root, lambda rank: on_hosts(rank + 4))


@case("execution_behind", [1], "shown")
def one_rank_is_still_in_the_last_execution(root):
    Job("a5", faults=[(1, 3, 8)]).write(root)


@case("stuck_core", [2], "inferred")
def cores_lag_in_an_operator_of_unknown_stages(root):
    stages(root, "NewOp", [[4] * 4, [2] * 4, [4, 1, 4, 4]])


@case("missing_rank", [5], "inferred", rule="rank_without_a_file")
def of_two_absent_ranks_only_one_is_awaited(root):
    Job("a5", 8, faults=never_launches(5)).write(root, without=[1, 5])


@case("undecided", [], "unknown", rule="no_culprit")
def two_awaited_ranks_are_absent_and_one_may_hold_the_other(root):
    Job("a5", 8, faults=never_launches(2) + never_launches(5)).write(root, without=[2, 5])


@case("missing_rank", [4, 5, 6, 7], "inferred")
def a_whole_host_is_absent_and_awaited(root):
    dead = range(4, 8)
    Job("a5", 8, faults=[fault for rank in dead for fault in never_launches(rank)]).write(root, without=dead)


@case("undecided", [], "unknown")
def the_awaited_ranks_file_is_empty(root):
    Job("a5", faults=never_launches(2)).write(root)[2].write_bytes(b"")


@case("undecided", [], "unknown", rule="contested_ranks")
def two_files_claim_each_rank(root):
    Job("a5", faults=[(1, 2, 4)]).write(root)
    Job("a5", faults=[(3, 2, 4)]).write(root, seconds=1)


@case("undecided", [], "unknown", rule="shifted_ranks")
def a_host_is_absent_so_assumed_ranks_are_wrong(root):
    Job("a2", 8, faults=[(1, 2, 7)]).write(root, on_hosts, without=range(4))


@case("undecided", [], "unknown", rule="another_rank_at_work")
def the_hosts_names_are_in_another_order_than_their_ranks(root):
    Job("a3", faults=[(1, 2, 6)]).write(root, lambda rank: f"10.0.0.{9 - rank // 2}/{rank % 2}")


@case("no_straggler", [], "inferred", rule="all_wait_in_one_stage")
def all_ranks_wait_for_writes_that_were_lost(root):
    Job("a5", lose_writes=True).write(root)


@case(None, rule="all_finished")
def all_ranks_finished(root):
    Job("a5").write(root)


@case("undecided", [], "unknown", rule="all_finished")
def the_present_ranks_finished(root):
    Job("a5").write(root, without=[3])


@case("undecided", [], "unknown", rule="all_finished")
def the_kernel_does_not_record_its_end(root):
    Job("a3").write(root)


@case("undecided", [], "unknown", rule="unknown_ranks")
def nothing_tells_the_ranks(root):
    Job("a3", faults=[(1, 2, 6)]).write(root, lambda rank: ".")


@case("stuck_rank", [2], "shown", rule="stalled_rank")
def a_window_is_held_in_dispatch_and_another_is_absent(root):
    write_stuck_job(root, 4, culprit=2)
    next(root.glob("host0/1/*")).unlink()


@case("stuck_rank", [2], "shown")
def slots_show_the_rank_that_has_not_sent(root):
    windows(root, (5, 4), {"absent": []}, absent=[2])


@case("stuck_core", [2], "shown")
def tables_show_the_rank_and_one_of_its_cores_lags(root):
    windows(root, (5, 4), {"absent": [], "a2": [3] * 7 + [1]}, absent=[2], a2=[4] * 8)


@case("execution_behind", [2], "shown")
def a_window_is_a_launch_behind(root):
    windows(root, (5, 4), {"counts": (4, 4)}, absent=[2])


@case("missing_rank", [2], "inferred")
def slots_show_a_rank_without_a_window(root):
    windows(root, (5, 4), None, absent=[2])


@case("undecided", [], "unknown")
def two_unfinished_combines_may_hold_each_other(root):
    for rank in range(8):
        write_window(root, rank, 8, 5 + (rank not in (0, 5)), 5, absent=[0, 5])


@case("parameter_mismatch", [2], "shown", rule="different_parameters")
def one_rank_has_another_count_of_experts(root):
    windows(root, (5, 4), {"experts": 32})


@case("parameter_mismatch", [], "shown")
def a_tied_vote_names_nobody(root):
    for rank in range(4):
        write_window(root, rank, 4, 5, 4, experts=16 if rank < 2 else 32)


@case("parameter_mismatch", [2], "shown", rule="wrong_rank_id")
def an_operator_was_given_another_ranks_id(root):
    path = windows(root, (1, 0))[2]
    words = np.fromfile(path, "<u4")
    words[768 * 256 :][: 8 * 128].reshape(8, 128)[:, [2, 8, 9]] = 0, 2, 4
    words.tofile(path)


@case("undecided", [], "unknown", rule="counts_do_not_alternate")
def dispatches_without_their_combines(root):
    windows(root, (5, 2))


@case("undecided", [], "unknown", rule="all_past_their_wait")
def all_windows_are_past_their_wait(root):
    windows(root, (5, 5), over=True)


@case(None)
def the_a2_form_records_its_end(root):
    windows(root, (5, 5), a2=[2] * 8)


@case("no_straggler", [], "inferred", rule="all_wait_in_one_launch")
def all_windows_wait_in_one_launch(root):
    windows(root, (5, 5))


@case("undecided", [], "unknown")
def two_absent_neighbours_are_too_few_for_a_host(root):
    for rank in range(6):
        write_window(root, rank, 8, 5, 4, absent=[6, 7])
