from datetime import datetime, timedelta

from cases import case
from synth.collectives import RecordedJob
from synth.exceptions import cast_arguments, write_fault
from synth.logs import CORE_FAULT, OUT_OF_MEMORY, LoggedJob, traceback
from synth.megamoe import Job, never_launches
from synth.operators import step
from synth.values import NAN, values

DAY_OF_THE_DUMPS = datetime(2026, 10, 17, 1)
MICROS = 1_792_201_740 * 10**6


def raises(root, rank, exception):
    (root / "job.log").write_text(traceback(exception, "" if rank is None else f"[rank{rank}]: "))


def nan_dump(root, **options):
    step(root, **options).op("sqrt", values(NAN), inputs=[values()], op_type="Sqrt")


@case("out_of_memory", [6], "shown")
def a_ranks_own_fault_leads_the_hang_that_it_caused(root):
    RecordedJob().hold_up(6).write(root, without=[6])
    raises(root, 6, OUT_OF_MEMORY.format(57, 58))


@case("out_of_memory", [6], "shown")
def a_ranks_own_fault_leads_a_kernels_hang(root):
    Job("a5", 8, faults=never_launches(6)).write(root, without=[6])
    raises(root, 6, OUT_OF_MEMORY.format(57, 58))


@case("straggler", [6], "inferred")
def an_exception_of_a_waiting_rank_is_a_symptom(root):
    RecordedJob().hold_up(6).write(root)
    raises(root, 4, "ValueError: the reduction gave no result")


@case("straggler", [6], "inferred")
def a_launchers_timeout_is_a_symptom(root):
    RecordedJob().hold_up(6).write(root)
    raises(root, None, "TimeoutError: no answer from the workers")


@case("stuck_core", [1], "shown")
def a_rank_that_waits_in_a_kernel_only_looks_late(root):
    RecordedJob().hold_up(6).write(root)
    Job("a5", 8, faults=[(1, 2, 4)]).write(root / "mc2")


@case("missing_rank", [6], "inferred")
def a_rank_that_waits_in_a_collective_only_looks_absent(root):
    RecordedJob().hold_up(6).write(root, without=[6])
    Job("a5", 8, faults=never_launches(5)).write(root / "mc2", without=[5])


@case("straggler", [6], "inferred")
def recorded_collectives_tell_more_than_timeouts(root):
    RecordedJob().hold_up(6).write(root)
    LoggedJob(root, 4, 2, start=DAY_OF_THE_DUMPS).hold_up(6)


@case("nan", "sqrt", "shown")
def a_complaint_of_nan_is_a_symptom(root):
    nan_dump(root)
    raises(root, 0, "ValueError: the loss is NaN")


@case("host_error", [0], "shown")
def a_path_that_holds_the_word_nan_is_no_complaint(root):
    nan_dump(root)
    raises(root, 0, "FileNotFoundError: [Errno 2] No such file or directory: '/data/nan/train.bin'")


@case("host_error", [0], "shown")
def a_complaint_of_nan_leads_if_no_dump_explains_it(root):
    step(root).op("sqrt", values())
    raises(root, 0, "ValueError: the loss is NaN")


@case("nan", "sqrt", "shown")
def a_nan_today_leads_a_crash_of_last_spring(root):
    LoggedJob(root / "old", 2, 1).write(1, 600, CORE_FAULT)
    nan_dump(root / "new")


@case("aicore_error", [1], "shown")
def a_later_run_without_a_failure_hides_none(root):
    LoggedJob(root / "old", 2, 1).write(1, 600, CORE_FAULT)
    step(root / "new").op("sqrt", values())


@case("aicore_error", [1], "shown")
def a_log_explains_the_dump_of_its_task(root):
    LoggedJob(root, 2, 1, start=DAY_OF_THE_DUMPS).write(1, 600, CORE_FAULT)
    write_fault(root / "node0", cast_arguments(NAN), MICROS, device=1)


@case("stuck_core", [1], "shown")
def a_hang_explains_the_tasks_that_waited(root):
    Job("a5", faults=[(1, 2, 4)]).write(root, lambda rank: f"extra-info/data-dump/{rank}")
    for device in 0, 2:
        write_fault(root, cast_arguments(), MICROS, device=device, stream=19, task=4332)


@case("nan", "sqrt", "shown")
def a_rank_that_stops_at_a_nan_holds_up_the_rest(root):
    nan_dump(root, time=MICROS)
    raises(root, 6, "ValueError: the loss is NaN")
    RecordedJob().hold_up(6).write(root, without=[6])


@case("straggler", [6], "inferred")
def a_hang_of_another_rank_than_the_one_that_complains_leads(root):
    nan_dump(root, time=MICROS)
    raises(root, 1, "ValueError: the loss is NaN")
    RecordedJob().hold_up(6).write(root)


@case("hccl_timeout", [6], "inferred")
def timeouts_lead_if_no_dump_shows_a_fault(root):
    LoggedJob(root, 4, 2, start=DAY_OF_THE_DUMPS).hold_up(6)
    step(root, time=MICROS).op("sqrt", values())


@case("nan", "sqrt", "shown")
def a_nan_leads_the_timeouts_of_its_run(root):
    LoggedJob(root, 4, 2, start=DAY_OF_THE_DUMPS).hold_up(6)
    nan_dump(root, time=MICROS)


@case("collective_mismatch", [], "unknown")
def a_hang_without_a_culprit_leads_a_nan(root):
    RecordedJob(2, 1).call([0], "tp").call([1], "tp", op="broadcast").write(root)
    nan_dump(root, time=MICROS)


@case("out_of_memory", [6], "shown")
def a_job_logs_nothing_for_days_and_its_traceback_has_no_time(root):
    LoggedJob(root, 4, 2, start=DAY_OF_THE_DUMPS - timedelta(days=3))
    raises(root / "node0", 6, OUT_OF_MEMORY.format(57, 58))
    Job("a5", 8, faults=never_launches(6)).write(root / "node0", without=[6])


@case("missing_rank", [6], "inferred")
def a_hang_is_of_the_restart_and_not_of_the_undated_crash_before_it(root):
    LoggedJob(root / "first", 4, 2, start=DAY_OF_THE_DUMPS - timedelta(days=9))
    path = next((root / "first").rglob("plog-1002_*"))
    path.with_name(path.name.replace("000.log", "001.log")).write_text(
        traceback(OUT_OF_MEMORY.format(57, 58))
    )
    LoggedJob(root / "second", 4, 2, start=DAY_OF_THE_DUMPS - timedelta(days=3), first_pid=2000)
    Job("a5", 8, faults=never_launches(6)).write(root / "second" / "node0", without=[6])


@case("nan", "sqrt", "shown")
def dumps_of_days_belong_to_the_logs_of_their_start(root):
    LoggedJob(root, 2, 1, start=DAY_OF_THE_DUMPS - timedelta(days=3))
    raises(root / "node0", 0, "ValueError: the loss is NaN")
    nan_dump(root / "node0", started="20261014010010", time=MICROS)


@case("nan", "sqrt", "shown")
def dumps_of_a_new_process_do_not_belong_to_an_undated_crash(root):
    LoggedJob(root, 2, 1, start=DAY_OF_THE_DUMPS - timedelta(days=3))
    raises(root / "node0", 1, OUT_OF_MEMORY.format(57, 58))
    nan_dump(root / "node0", started="20261017010010", time=MICROS)


@case("nan", "sqrt", "shown")
def a_nan_belongs_to_the_restart_whose_logs_are_silent(root):
    LoggedJob(root, 2, 1, start=DAY_OF_THE_DUMPS).write(1, 600, CORE_FAULT)
    LoggedJob(root, 2, 1, start=DAY_OF_THE_DUMPS + timedelta(minutes=20), first_pid=2000)
    nan_dump(root / "node0", started="20261017012030", time=MICROS)


@case("aicore_error", [1], "shown")
def a_nan_belongs_to_the_start_before_the_restart(root):
    LoggedJob(root, 2, 1, start=DAY_OF_THE_DUMPS).write(1, 600, CORE_FAULT)
    LoggedJob(root, 2, 1, start=DAY_OF_THE_DUMPS + timedelta(minutes=20), first_pid=2000)
    nan_dump(root / "node0", started="20261017010030", time=MICROS)


@case("nan", "sqrt", "shown")
def one_hosts_time_zone_does_not_join_the_crash_of_the_day_before(root):
    LoggedJob(root, 2, 1, start=DAY_OF_THE_DUMPS - timedelta(hours=20)).write(1, 600, CORE_FAULT)
    nan_dump(root / "node0", started="20261017010030", time=MICROS)
