import math

from cases import case
from synth.modules import call, tensor, write_record, write_step

FACTOR = {"kind": "values", "count": 9, "size": 12, "pattern": {"kind": "factor", "number": 1.00994}}


def tally(operator="aten::mm", kinds=10, checked=10, values=1000, **more):
    counts = {"calls": 5 * kinds, "kinds": kinds, "checked_calls": checked, "checked_kinds": checked}
    covered = {"values": values, "covered_values": values * checked // kinds}
    return {"operator": operator, "device_type": "npu", **counts, **covered, **more}


def wrong(operator="aten::mm", number=5, fault=FACTOR, **more):
    inputs = [["bfloat16", [37, 576]], ["bfloat16", [576, 1536]]]
    place = {"step": 0, "number": number, "module": "model.layers.3.mlp.up_proj", "site": "model.py:88"}
    found = {"operator": operator, "device_type": "npu", "device": 0, "inputs": inputs, "fault": fault}
    return found | place | {"reproducer": "checks/rank0-aten.mm"} | more


def rank(root, number, tallies, found=(), **record):
    write_record(
        root, f"rank{number}", tool="check", check={"tallies": tallies, "wrong": list(found)}, **record
    )
    (root / "checks").mkdir(exist_ok=True)
    name = f"rank{number}.record.json"
    (root / "records" / name).rename(root / "checks" / name)


def without_a_reference(kinds=2, values=100):
    return tally("_C_ascend::bgmv_expand", kinds, 0, values, gaps={"no_reference": ""})


@case("wrong_operator", [1], "shown")
def one_rank_has_a_wrong_kernel(root):
    rank(root, 0, [tally(), without_a_reference()])
    rank(root, 1, [tally(wrong_calls=4)], [wrong(device=1)])


@case("wrong_operator", [], "shown")
def a_kernel_that_is_wrong_on_every_rank_blames_none_of_them(root):
    for number in range(2):
        rank(root, number, [tally(wrong_calls=1)], [wrong(device=number)])


@case("wrong_operator", "aten::gelu", "shown")
def the_first_wrong_call_of_any_rank_leads(root):
    changed = {"kind": "changed_input", "argument": "self", "count": 2}
    rank(root, 0, [tally()], [wrong()])
    rank(
        root, 1, [tally("aten::gelu")], [wrong("aten::gelu", 4, changed, reproducer="", failure="disk full")]
    )


@case("wrong_operator", "aten::mm", "shown")
def a_wrong_operator_leads_the_nan_that_it_made_and_the_kill(root):
    rank(root, 0, [tally()], [wrong()], ending=None)
    write_step(root, {"Module.a.Linear.forward.0": call(tensor(1.0), tensor(math.nan))}, "rank0")
    write_record(root, "rank0", steps=1, ending=None)


@case(None)
def notes_and_a_few_gaps_leave_an_all_clear(root):
    left_out = tally("aten::bernoulli_", 30, 0, 10**6, gaps={"random": ""})
    rank(root, 0, [tally(remarks=["imprecise", "short_inputs"]), without_a_reference(), left_out])


@case("undecided", [], "unknown")
def the_few_kinds_without_a_reference_do_most_of_the_work(root):
    rank(root, 0, [tally(), without_a_reference(1, 5000)])


@case("undecided", [], "unknown")
def calls_on_the_cpu_do_not_clear_the_device(root):
    rank(root, 0, [tally(kinds=90, checked=90, device_type="cpu"), without_a_reference()])


@case("undecided", [], "unknown")
def one_ranks_checks_do_not_clear_another(root):
    rank(root, 0, [tally(kinds=90, checked=90)])
    rank(root, 1, [without_a_reference()])


@case("undecided", [], "unknown")
def nothing_ran_in_the_block(root):
    rank(root, 0, [])


@case("unfinished", [], "unknown")
def a_killed_check_is_no_all_clear(root):
    rank(root, 0, [tally()], ending=None)


@case("undecided", [], "unknown")
def a_damaged_check_is_no_all_clear(root):
    rank(root, 0, [tally()])
    rank(root, 1, [{"operator": 3}])
