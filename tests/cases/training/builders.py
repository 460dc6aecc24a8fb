import json

from cases import case
from synth.histories import in_step, write_histories, write_setup
from synth.logs import steps, traceback

NAN = float("nan")


def write(root, loss, end=""):
    (root / "job.log").write_text(steps(1, 60, total=60, loss=loss) + end)


@case("nan_loss", [], "shown", rule="training_faults")
def the_loss_explodes_and_then_stays_nan(root):
    write(root, lambda step: 2.5 if step < 30 else 90 if step < 41 else NAN, "Training finished\n")


@case("loss_spike", [], "shown")
def a_spike_that_stays(root):
    write(root, lambda step: 2.5 if step < 41 else 9)


@case(None)
def a_spike_that_recovers_is_a_note(root):
    write(root, lambda step: 9 if 30 < step < 40 else 2.5)


@case("nan_loss", [], "shown")
def a_nan_loss_explains_the_exception_that_complains_of_it(root):
    write(root, lambda step: 2.5 if step < 58 else NAN, traceback("ValueError: the loss is NaN"))


def flat(value):
    return lambda rank, step: value


def trains(root, loss, **more):
    write_histories(root, 4, 60, **{"loss": loss, "grad_norm": flat(1.0), "learning_rate": flat(0.01)} | more)


@case("nan_loss", [2], "inferred")
def one_batch_makes_the_loss_nan_on_all_ranks(root):
    trains(root, lambda rank, step: NAN if step >= 31 - (rank == 2) else 2.5)


@case("nan_loss", [], "shown")
def the_first_rank_to_overflow_in_a_divergence_is_no_culprit(root):
    trains(root, lambda rank, step: NAN if step >= 51 - (rank == 2) else 2.5 * 3 ** max(step - 30, 0))


@case("loss_spike", [1], "inferred")
def one_ranks_gradient_explodes_before_the_loss(root):
    norm = lambda rank, step: 1e9 if (rank, step) == (1, 30) else 1.0  # noqa: E731
    trains(root, lambda rank, step: 9 if step > 30 else 2.5, grad_norm=norm)


@case("loss_spike", [], "shown")
def a_loss_that_climbs_has_diverged(root):
    trains(root, lambda rank, step: min(2.5 + max(step - 30, 0), 9))


@case("loss_spike", [], "shown")
def a_jump_of_the_loss_after_one_of_the_rate_is_no_new_data(root):
    trains(
        root, lambda rank, step: 9 if step > 30 else 2.5, learning_rate=lambda rank, step: 0.01 + (step >= 30)
    )


@case(None)
def new_data_lifts_the_loss_at_once(root):
    trains(root, lambda rank, step: 9 - step / 30 if step >= 30 else 2.5)


@case(None)
def a_spike_on_one_rank_recovers(root):
    trains(root, lambda rank, step: {(3, 20): 900, (0, 45): 20}.get((rank, step), 2.5))


WEIGHTS = [(f"layers.{number}.weight", range(4)) for number in range(20)]


def drifts(root, change, weights=WEIGHTS):
    sums = lambda rank, step, number: in_step(rank, step, number) + change(rank, step, number)  # noqa: E731
    trains(root, flat(2.5), weights=weights, sums=sums)


@case("replica_drift", [2], "shown")
def one_value_of_one_copy_changes(root):
    drifts(root, lambda rank, step, number: (rank, number) == (2, 9) and step >= 30)


@case("replica_drift", [], "unknown")
def two_copies_have_two_suspects(root):
    weights = [("dense", range(4)), ("expert", (1, 3))]
    drifts(root, lambda rank, step, number: (rank, number) == (3, 1) and step >= 30, weights)


@case("replica_drift", [], "unknown")
def a_weight_was_never_synchronised(root):
    drifts(root, lambda rank, step, number: (number == 3) * rank * step * 0x1000100010001)


@case(None)
def copies_that_are_averaged_later_are_a_note(root):
    drifts(root, lambda rank, step, number: (20 < step < 30) * rank * 0x1000100010001)


@case("out_of_memory", [], "shown")
def a_leak_is_part_of_running_out_of_memory(root):
    trains(root, flat(2.5), device_memory=lambda rank, step: (1 << 30) + (step << 20) * (100 + rank % 2))
    (root / "job.log").write_text(traceback("torch.OutOfMemoryError: NPU out of memory."))


@case(None)
def hosts_are_set_up_differently(root):
    trains(root, flat(2.5))
    for rank in range(4):
        flags = {"HCCL_DETERMINISTIC": "true"} if rank else {}
        write_setup(root, rank, f"node{rank}", {"seed": str(rank)}, torch="2.7.1", **flags)


@case("stalled", [], "unknown")
def one_rank_waits_for_its_loader(root):
    def stack(rank, *frames, is_worker=False):
        return {"pid": 100 + rank, "rank": rank, "is_worker": is_worker, "steps": 12, "frames": frames}

    torch, main = "/venv/lib/python3.11/site-packages/torch", ("train.py", 30, "main")
    stacks = [stack(rank, (f"{torch}/distributed/c10d.py", 9, "recv"), main) for rank in (0, 1, 3)]
    stacks += [
        stack(
            2,
            ("/usr/lib/python3.11/queue.py", 5, "get"),
            (f"{torch}/loader.py", 7, "next"),
            ("train.py", 20, "main"),
        ),
        stack(
            2,
            ("data.py", 8, "read"),
            ("/usr/lib/python3.11/multiprocessing/process.py", 1, "run"),
            main,
            is_worker=True,
        ),
        stack(3, is_worker=True),
    ]
    (root / "run.stacks.json").write_text(json.dumps({"format": 3, "waited": 300, "stacks": stacks}))
