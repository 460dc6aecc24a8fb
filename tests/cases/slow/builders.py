import json

from cases import case
from synth.logs import traceback
from synth.profiles import write_dumps, write_profiles
from synth.timed_job import TimedJob, on


def in_turn(rank, step):
    return 1.6 if rank == step % 4 else 1


def edit_tasks(job, rank, change):
    job.tasks[rank] = list(filter(None, map(change, job.tasks[rank])))


@case("slow_rank", [1], "inferred", rule="slow_card")
def a_slow_card_makes_its_tp_group_and_its_pipeline_late(root):
    write_profiles(TimedJob(2, 2, 2, card=on({1}, 1.5)), root, "8.3", metadata=True, megahertz={1: 1200})


@case("slow_rank", [2], "inferred", rule="slow_card")
def a_slow_card_in_databases(root):
    write_profiles(TimedJob(card=on({2}, 1.3)), root, "database", megahertz={2: 1400})


@case("slow_rank", [2], "inferred", rule="slow_card")
def one_step_without_shapes_is_weak_evidence(root):
    write_profiles(TimedJob(steps=1, card=on({2}, 1.5)), root, "level0")


@case("slow_rank", [2], "inferred", rule="slow_card")
def a_card_that_is_slow_in_every_third_step(root):
    write_profiles(
        TimedJob(steps=18, card=lambda rank, step: 2.5 if rank == 2 and step % 3 == 0 else 1), root
    )


@case(None)
def one_long_step_is_no_slow_rank(root):
    write_profiles(TimedJob(pause=lambda rank, step: 2e6 * ((rank, step) == (0, 4))), root)


@case(None)
def a_loss_below_a_tenth_of_the_step(root):
    write_profiles(TimedJob(card=on({2}, 1.08)), root)


@case("slow_rank", [3], "inferred", rule="slow_host")
def a_host_is_slow_to_launch_even_in_one_step(root):
    write_profiles(TimedJob(steps=1, launch=on({3}, 500)), root)


@case("slow_rank", [3], "inferred", rule="slow_host")
def a_data_loader_is_slow(root):
    write_profiles(TimedJob(2, 1, 2, pause=on({3}, 50_000, 0)), root)


@case(None)
def a_rank_begins_to_profile_late(root):
    job = TimedJob(steps=1, micro_batches=1, pause=on({1}, 16_000, 0))
    first = job.tasks[1][0]
    job.tasks[1].insert(0, first._replace(name="Fill", start=first.start - 16_000, end=first.start - 15_990))
    write_profiles(job, root)


@case("slow_rank", [0], "inferred", rule="slow_card")
def idle_time_that_a_slow_card_explains_is_an_unrecorded_wait(root):
    job = TimedJob(1, 2, 2, card=on({0}, 2))
    edit_tasks(job, 2, lambda task: None if task.peer is not None and task.number > 1 else task)
    write_profiles(job, root, metadata=True)


@case("slow_rank", [1], "inferred", rule="slow_card")
def a_rank_that_waits_inside_mc2_kernels_does_not_compute(root):
    job = TimedJob(2, 1, 2, card=on({1}, 1.5))
    for rank, groups in enumerate(job.groups_of):
        fused = {"name": "aclnnMatmulAllReduce_MatmulAllReduce", "group": "", "shapes": "4096,1024"}
        job.tasks[rank] = [
            task._replace(**fused) if task.group == groups["tp"] else task for task in job.tasks[rank]
        ]
    write_profiles(job, root)


@case("uneven_work", [2], "inferred", rule="more_work")
def busy_experts_with_the_same_shapes_are_no_slow_card(root):
    write_profiles(TimedJob(steps=1, experts=on({2}, 3)), root)


@case("uneven_work", [2], "inferred", rule="more_work")
def one_rank_always_has_larger_batches(root):
    write_profiles(TimedJob(work=on({2}, 1.5)), root)


@case("uneven_work", [], "inferred", rule="changing_late_rank")
def one_large_batch_says_nothing_about_its_rank(root):
    write_profiles(TimedJob(steps=1, work=on({2}, 1.5)), root)


@case("uneven_work", [], "inferred", rule="changing_late_rank")
def the_late_rank_changes(root):
    write_profiles(TimedJob(work=in_turn), root, "level0")


@case("uneven_work", [4, 5], "inferred", rule="heavy_stage")
def the_last_stage_is_heavy_and_the_first_arrives_last(root):
    write_profiles(TimedJob(1, 3, 2, layers=[2, 2, 4]), root)


@case("uneven_work", [1], "inferred", rule="heavy_stage")
def a_stage_of_one_rank_has_no_equal(root):
    write_profiles(TimedJob(1, 3, 1, card=on({1}, 2)), root)


@case("undecided", [], "unknown")
def a_window_that_opens_one_call_later_shifts_the_names(root):
    job = TimedJob(2, 1, 1, card=on({0}, 1.5))
    edit_tasks(job, 1, lambda task: task._replace(number=task.number - 1) if task.number != 1 else None)
    write_profiles(job, root)


@case("undecided", [], "unknown")
def a_sampled_table_makes_no_false_gaps(root):
    write_profiles(TimedJob(), root)
    table = sorted(root.rglob("kernel_details.csv"))[1]
    lines = table.read_text().splitlines(keepends=True)
    table.write_text("".join(line for line in lines if "MatMul" not in line or "Name" in line))


@case("undecided", [], "unknown")
def the_others_may_wait_for_a_rank_without_a_profile(root):
    write_profiles(TimedJob(card=on({3}, 1.5)), root, metadata=True, without=[3])


@case("undecided", [], "unknown")
def a_profile_was_not_exported(root):
    for rank in range(2):
        (root / f"{rank}_ascend_pt").mkdir()
        (root / f"{rank}_ascend_pt/profiler_info_{rank}.json").write_text(json.dumps({"rank_id": rank}))


@case("host_error", [], "shown")
def a_crash_leads_a_slow_rank(root):
    write_profiles(TimedJob(card=on({2}, 1.5)), root)
    (root / "job.log").write_text(traceback("KeyError: 'labels'"))


@case("slow_rank", [9], "inferred", rule="late_by_itself")
def the_clocks_of_two_hosts_are_a_minute_apart(root):
    write_dumps(TimedJob(2, 2, 4, card=on({9}, 1.5)), root, skew=60e6)


@case("slow_rank", [], "inferred", rule="late_pipeline")
def a_watchdog_does_not_time_sends(root):
    write_dumps(TimedJob(1, 2, 2, 100, card=on({2}, 2)), root, look=1e5)


@case(None)
def a_watchdog_is_too_coarse_for_a_short_job(root):
    write_dumps(TimedJob(), root, look=1e5)


@case(None)
def a_busy_host_is_no_uneven_work(root):
    write_dumps(TimedJob(2, 1, 2, wake_up=30_000, work=lambda rank, step: 1 + (rank == step % 4)), root)


@case(None)
def the_waits_for_a_rank_without_a_dump_are_not_work(root):
    write_dumps(TimedJob(2, 1, 2, card=on({3}, 1.5)), root, without=[3])


@case("slow_rank", [2, 3], "inferred", rule="starved_stage")
def a_slow_host_holds_a_whole_stage(root):
    write_profiles(TimedJob(2, 2, 1, launch=on({2, 3}, 300)), root)


@case(None)
def a_stage_that_is_idle_before_its_calls_may_be_waiting(root):
    job = TimedJob(1, 2, 2, micro_batches=1)
    for rank in job.stage(1):
        embedding = job.groups_of[rank]["embd"]
        edit_tasks(job, rank, lambda task, group=embedding: None if task.group == group else task)
    write_profiles(job, root, metadata=True)
    for path in root.rglob("step_trace_time.csv"):
        path.unlink()


@case("uneven_work", [2, 3], "inferred", rule="heavy_stage")
def a_slow_card_in_a_light_stage_costs_little(root):
    write_profiles(TimedJob(2, 2, 1, layers=[1, 3], micro_batches=16, card=on({0}, 2)), root)


@case("slow_rank", [1], "inferred", rule="slow_card")
def a_slow_card_among_batches_of_all_lengths(root):
    write_profiles(
        TimedJob(card=on({1}, 1.6), work=lambda rank, step: 1 + (rank * 8 + step) * 13 % 32 / 100), root
    )


@case("uneven_work", [], "inferred", rule="changing_late_rank")
def most_ranks_are_slow(root):
    write_profiles(TimedJob(card=on({0, 1, 2}, 2.5)), root)


@case("slow_rank", [2], "inferred", rule="slow_card")
def a_card_becomes_slow(root):
    write_profiles(TimedJob(steps=12, card=lambda rank, step: 2 if rank == 2 and step > 6 else 1), root)


@case("slow_rank", [2], "inferred", rule="late_by_itself")
def the_checkpoints_of_rank_0_hide_no_steady_culprit(root):
    saves = {(0, step): 2e6 for step in (3, 14)}
    write_dumps(TimedJob(steps=24, card=on({2}, 1.5), pause=lambda *key: saves.get(key, 0)), root)
