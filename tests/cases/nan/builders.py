import json
import shutil
from pathlib import Path

import numpy as np

from cases import case
from synth.modules import call, tensor, write_step
from synth.operators import EPOCH, Stored, fractal_z, step
from synth.values import INF, NAN, masked, values

CLEAN = values()


def graph(folder, *rows, with_inputs=True):
    """Each row has a type, an output, and the rows that it reads. By default it reads the one before."""
    outputs = {-1: Stored(CLEAN, address=0x100)}
    for index, (op_type, array, *sources) in enumerate(rows):
        outputs[index] = Stored(array, address=0x1000 * (index + 1))
        inputs = [outputs[source] for source in sources or [index - 1]] if with_inputs else []
        folder.op(f"{op_type}{index}", outputs[index], inputs=inputs, op_type=op_type)


def by_order(root, *rows):
    graph(step(root), *rows, with_inputs=False)


@case("nan", "MatMul2", "shown", rule="end_of_step")
def tanh_absorbs_an_overflow_and_a_nan_begins_later(root):
    graph(step(root), ("Pow", values(INF)), ("Tanh", CLEAN), ("MatMul", values(NAN)), ("Add", values(NAN)))


@case("nan", "MatMul2", "inferred")
def by_order_tanh_absorbs_an_overflow_and_a_nan_begins_later(root):
    by_order(root, ("Pow", values(INF)), ("Tanh", CLEAN), ("MatMul", values(NAN)))


@case("inf", "Square0", "shown", rule="died_out")
def a_reciprocal_turns_an_overflow_into_a_wrong_zero(root):
    graph(step(root), ("Square", values(INF)), ("Reciprocal", values(0)), ("Mul", values(0), -1, 1))


@case("inf", "Mul0", "shown")
def exp_of_an_overflow_is_no_harmless_zero(root):
    graph(step(root), ("Mul", values(INF)), ("Exp", values(INF)), ("Div", values(0)))


@case(None)
def exp_of_a_negative_overflow_is_the_right_zero(root):
    graph(step(root), ("Mul", values(-INF)), ("Exp", values(0)), ("Add", CLEAN))


@case("nan", "Sqrt0", "shown")
def a_nan_that_is_replaced_is_still_a_fault(root):
    graph(step(root), ("Sqrt", values(NAN)), ("Where", CLEAN), ("Add", CLEAN))


@case("inf", "MatMul0", "inferred")
def by_order_x_times_tanh_x_reads_the_overflow_again(root):
    by_order(root, ("MatMul", values(INF)), ("Tanh", CLEAN), ("Mul", values(INF)), ("MatMul", values(NAN)))


@case("inf", "Mul3", "inferred")
def by_order_an_absorbed_overflow_is_not_read_after_a_product(root):
    by_order(root, ("Pow", values(INF)), ("Tanh", CLEAN), ("MatMul", CLEAN), ("Mul", values(INF)))


@case("inf", "MatMul0", "inferred")
def by_order_an_unknown_operator_may_be_another_branch(root):
    by_order(root, ("MatMul", values(-INF)), ("Op", CLEAN), ("Add", values(-INF)))


@case("nan", "Div2", "inferred")
def by_order_an_unknown_operator_is_presumed_to_absorb_negative_infinity(root):
    by_order(root, ("Log", values(-INF, -INF)), ("Op", CLEAN), ("Div", values(NAN)))


@case("nan", "Div2", "inferred")
def by_order_a_cast_to_integers_ends_the_logarithm_of_zero(root):
    by_order(root, ("Log", values(-INF)), ("Cast", CLEAN.astype(np.int64)), ("Div", values(NAN)))


@case("nan", "Sqrt0", "inferred")
def by_order_a_nan_after_a_long_gap_may_be_a_second_origin(root):
    by_order(root, ("Sqrt", values(NAN)), *[("MatMul", CLEAN)] * 5, ("Div", values(NAN)))


@case("inf", "Exp1", "inferred")
def by_order_a_nan_does_not_turn_back_into_an_infinity(root):
    by_order(root, ("Sqrt", values(NAN)), ("Exp", values(INF)))


@case("nan", "Mul1", "inferred")
def by_order_a_smaller_result_does_not_come_from_a_larger_input(root):
    by_order(root, ("Sqrt", values(NAN)), ("Mul", values(NAN)[:3]))


@case("nan", "Div2", "shown")
def addresses_show_that_a_later_nan_is_a_second_origin(root):
    graph(step(root), ("Sqrt", values(NAN)), ("MatMul", CLEAN, -1), ("Div", values(NAN)))


@case("nan", "Softmax1", "shown")
def a_mask_does_not_excuse_the_nan_that_is_made_of_it(root):
    graph(step(root), ("Add", masked(-INF)), ("Softmax", values(NAN)), ("MatMul", values(NAN)))


@case(None)
def by_order_masked_scores_do_not_look_like_their_mask(root):
    scores = np.stack([masked(-65504), np.roll(masked(-65504), 3, 1)]).reshape(-1)
    by_order(
        root,
        ("Where", masked(-65504)),
        ("Add", np.random.default_rng(0).permutation(scores)),
        ("Softmax", CLEAN),
    )


@case("inf", "MatMul0", "shown")
def a_mask_does_not_excuse_the_overflow_that_it_is_added_to(root):
    graph(
        step(root),
        ("MatMul", values(-INF)),
        ("Where", masked(-INF), -1),
        ("Add", masked(-INF), 0, 1),
        ("Softmax", CLEAN),
    )


@case("inf", "Where0", "shown", rule="mask")
def a_mask_that_nothing_removes(root):
    graph(step(root), ("Where", masked(-INF)), ("Transpose", masked(-INF).T.copy()))


@case(None)
def saturation_is_scaled_and_then_absorbed(root):
    graph(step(root), ("Pow", values(65504)), ("Mul", values(3000)), ("Tanh", CLEAN), ("Add", CLEAN))


@case("saturation", "MatMul0", "shown")
def saturation_is_scaled_and_then_mixed(root):
    graph(step(root), ("MatMul", values(65504, -65504)), ("Mul", values(3000)), ("LayerNorm", CLEAN))


@case("inf", "MatMul0", "shown")
def a_clip_keeps_a_huge_value_and_not_the_true_one(root):
    graph(step(root), ("MatMul", values(INF)), ("Clip", values(64504)), ("LayerNorm", CLEAN))


@case("nan", "Mul2", "shown")
def unwritten_memory_is_the_fault_of_whoever_computes_with_it(root):
    graph(step(root), ("Empty", values(NAN)), ("Reshape", values(NAN)), ("Mul", values(NAN)))


@case("nan", "proj", "shown")
def a_weight_is_bad_and_the_input_is_clean(root):
    inputs = [Stored(CLEAN, address=1), Stored(values(NAN), address=2)]
    step(root).op("proj", Stored(values(NAN), address=3), inputs=inputs, op_type="MatMul")


@case("nan", [], "unknown")
def the_first_operator_only_receives_the_nan(root):
    step(root).op(
        "proj", Stored(values(NAN), address=3), inputs=[Stored(values(NAN), address=1)], op_type="MatMul"
    )


@case("nan", "Sqrt1", "shown")
def a_collective_passes_one_ranks_nan_to_a_host_whose_clock_is_early(root):
    spoiled = ("HcomAllReduce", values(NAN))
    graph(step(root / "a", time=EPOCH - 10**6), ("Add", CLEAN), ("Sqrt", CLEAN), spoiled)
    graph(step(root / "b"), ("Add", CLEAN), ("Sqrt", values(NAN)), spoiled)


@case("nan", [], "unknown")
def only_two_hosts_clocks_order_two_origins(root):
    graph(step(root / "a"), ("Sqrt", values(NAN)))
    graph(step(root / "b", time=EPOCH + 2 * 3600 * 10**6), ("Div", values(NAN)))


@case("nan", [], "unknown")
def the_operator_just_before_cannot_be_read(root):
    folder = step(root)
    graph(folder, ("Add", CLEAN), ("Sqrt", values(NAN)), ("Mul", values(NAN)), with_inputs=False)
    folder.files[1].write_bytes(b"")


@case("nan", "Div1", "shown")
def a_lasting_fault_leads_an_earlier_one_that_ended(root):
    for number, (first, second) in enumerate([(INF, INF), (0, 0), (0, NAN), (0, NAN)]):
        graph(step(root, number=number), ("Exp", values(first)), ("Div", values(second)))


def gradients(root, dtype, high):
    for number, figure in enumerate([high, 1.0]):
        entries = {
            "Module.fc.Linear.backward.0": {"input": [tensor(1.0)], "output": [tensor(figure, dtype=dtype)]}
        }
        write_step(root, entries, number=number)


@case(None)
def loss_scaling_overflows_a_gradient_and_skips_the_step(root):
    gradients(root, "torch.float16", NAN)


@case("nan", "Module.fc.Linear.backward.0", "shown", rule="recovered")
def a_float32_nan_is_no_loss_scaling(root):
    gradients(root, "torch.float32", NAN)


@case("nan", "Module.mlp.Mlp.forward.0", "shown")
def a_nan_between_two_children_is_made_by_their_parent(root):
    entries = {
        "Module.mlp.up.Linear.forward.0": call(tensor(2.0), tensor(3.0)),
        "Module.mlp.down.Linear.forward.0": call(tensor(NAN), tensor(NAN)),
        "Module.mlp.Mlp.forward.0": call(tensor(2.0), tensor(NAN)),
    }
    write_step(root, entries)


@case("inf", "Module.mlp.up.Linear.forward.0", "shown")
def a_childs_overflow_explains_the_nan_in_its_parents_code(root):
    entries = {
        "Module.mlp.up.Linear.forward.0": call(tensor(2.0), tensor(INF)),
        "Module.mlp.down.Linear.forward.0": call(tensor(NAN), tensor(NAN)),
        "Module.mlp.Mlp.forward.0": call(tensor(2.0), tensor(NAN)),
    }
    write_step(root, entries)


@case("saturation", "Module.first.Block.forward.0", "shown")
def a_block_adds_its_saturated_input_again_after_a_norm(root):
    sound, saturated, overflowed = (tensor(high, dtype="torch.float16") for high in (2.0, 65504.0, INF))
    entries = {
        "Module.first.Block.forward.0": call(sound, saturated),
        "Module.second.norm.LayerNorm.forward.0": call(saturated, tensor(3.0)),
        "Module.second.out.LayerNorm.forward.0": call(overflowed, tensor(NAN)),
        "Module.second.Block.forward.0": call(saturated, tensor(NAN)),
    }
    write_step(root, entries)


@case("nan", [1], "inferred")
def one_ranks_data_is_bad_a_step_before_the_others(root):
    for number, rank, high in (0, 0, 1.0), (0, 1, NAN), (1, 0, NAN), (1, 1, NAN):
        entries = {"Module.fc.Linear.forward.0": call(tensor(high), tensor(high))}
        write_step(root, entries, f"rank{rank}", number)


@case("overflow_record", "Cast1", "shown", rule="end_of_step")
def the_chip_reports_an_overflow_that_no_tensor_shows(root):
    graph(folder := step(root), ("Add", CLEAN), ("Cast", CLEAN), ("Div", values(NAN)))
    folder.overflow_record(task=2)


@case("nan", "Div2", "shown")
def a_lasting_nan_leads_the_record_of_an_absorbed_overflow(root):
    graph(folder := step(root), ("Pow", values(INF)), ("Tanh", CLEAN), ("Div", values(NAN)))
    folder.overflow_record(task=1)


@case("overflow_record", "Pow1", "shown")
def a_record_leads_the_infinity_of_its_own_operator(root):
    graph(folder := step(root), ("Add", CLEAN), ("Pow", values(INF)))
    folder.overflow_record(task=2)


@case("inf", [], "unknown")
def an_infinite_input_leads_the_record_of_its_operator(root):
    (folder := step(root)).op("x", values(INF), inputs=[Stored(values(INF), address=1)], op_type="Mul")
    folder.overflow_record(task=1)


@case("overflow_record", "Add0", "shown", rule="mask")
def the_chip_reports_an_operator_that_only_added_a_mask(root):
    graph(folder := step(root), ("Add", masked(-INF)), ("Softmax", CLEAN))
    folder.overflow_record(task=1)


@case("overflow_record", [], "shown")
def a_record_of_another_stream_blames_no_operator_of_this_one(root):
    graph(folder := step(root), ("Add", CLEAN))
    folder.overflow_record(task=1, stream=8)


@case("overflow_record", "Add0", "shown")
def a_record_with_the_debug_tasks_ids_is_joined_by_its_file_name(root):
    graph(folder := step(root), ("Add", CLEAN), ("Mul", CLEAN))
    record = folder.overflow_record(task=900, stream=40)
    record.rename(record.with_name(record.name.replace(".3.7.", ".1.7.")))


@case("overflow_record", "second", "shown")
def of_two_operators_with_one_task_id_the_nearer_has_overflowed(root):
    folder = step(root)
    for name in "first", "second":
        folder.files.clear()
        folder.op(name, CLEAN)
    folder.overflow_record(task=1)


@case("undecided", [], "unknown")
def blank_statistics_of_floats_give_no_all_clear(root):
    folder = step(root)
    folder.statistics("sound", min=0.0, max=1.0)
    for name, dtype in ("scores", "BF16"), ("unnamed", "UNDEFINED"), ("ids", "INT64"):
        folder.statistics(name, dtype=dtype)


@case("undecided", [], "unknown")
def a_nan_may_be_in_the_padding_or_in_the_values(root):
    array = np.ones((2, 3, 2, 3), np.float16)
    array[1, 2] = NAN
    step(root).op("conv", fractal_z(array))


@case("saturation", "scores", "inferred")
def statistics_cannot_tell_a_mask_from_saturation(root):
    folder = step(root)
    folder.statistics("mask", min=-65504.0, max=0.0)
    folder.statistics("masked", min=-65504.0, max=3.0)
    folder.statistics("scores", shape=(4, 2), min=-65504.0, max=3.0)


@case("saturation", "scores", "inferred")
def by_order_a_product_never_holds_the_mask_before_it(root):
    folder = step(root)
    folder.statistics("mask", min=-65504.0, max=0.0)
    folder.statistics("scores", "MatMul", min=-65504.0, max=65504.0)


@case("nan", "a", "shown")
def plain_arrays_do_not_inherit_from_each_other(root):
    for name, array in ("a", values(NAN)), ("b", CLEAN), ("c", values(NAN, INF)):
        np.save(root / f"{name}.npy", array)


@case("nan", [], "unknown")
def the_first_operator_works_in_place(root):
    spoiled = Stored(values(NAN), address=1)
    step(root).op("relu", spoiled, inputs=[spoiled], op_type="Relu")


@case("nan", "sqrt", "shown")
def an_input_that_was_overwritten_is_taken_from_its_writer(root):
    folder, spoiled = step(root), Stored(values(NAN), address=2)
    folder.op("add", Stored(CLEAN, address=2), inputs=[Stored(CLEAN, address=1)], op_type="Add")
    folder.op("sqrt", spoiled, inputs=[spoiled], op_type="Sqrt")


@case(None)
def a_copy_overwrites_a_nan_that_nothing_has_read(root):
    inputs = [Stored(values(NAN), address=1), Stored(CLEAN, address=2)]
    step(root).op("copy", Stored(CLEAN, address=3), inputs=inputs, op_type="ViewCopy")


@case("nan", [], "unknown")
def with_inputs_alone_the_operator_before_is_only_named(root):
    folder = step(root)
    for name, array in ("add", CLEAN), ("sqrt", CLEAN), ("mul", values(NAN)), ("sub", values(NAN)):
        folder.op(name, inputs=[array], op_type=name.title())


@case("nan", "Div2", "inferred")
def an_unreadable_file_well_before_the_origin_only_adds_a_doubt(root):
    folder = step(root)
    rows = ("Add", CLEAN), ("Mul", CLEAN), ("Div", values(NAN)), ("Sub", values(NAN)), ("Abs", values(NAN))
    graph(folder, *rows, with_inputs=False)
    for index in 0, 3:
        folder.files[index].write_bytes(b"")


@case("nan", [], "unknown")
def a_collective_is_the_first_to_hold_the_nan(root):
    graph(step(root), ("Add", CLEAN), ("HcomAllReduce", values(NAN)))


@case("nan", "Sqrt1", "shown")
def the_place_in_the_program_leads_an_early_clock(root):
    graph(step(root / "a", time=EPOCH - 10**6), ("Add", CLEAN), ("Sqrt", CLEAN), ("Div", values(NAN)))
    graph(step(root / "b"), ("Add", CLEAN), ("Sqrt", values(NAN)))


@case("inf", "Log0", "inferred")
def by_order_a_product_turns_negative_infinity_into_nan(root):
    by_order(root, ("Log", values(-INF)), ("Shape", np.array([8, 32])), ("MatMul", values(NAN)))


@case("inf", "Log1", "inferred")
def by_order_nothing_removes_negative_infinity(root):
    by_order(root, ("Add", CLEAN), ("Log", values(-INF)), ("Reshape", values(-INF)))


@case("inf", "Pow0", "inferred")
def by_order_relu_does_not_absorb_a_positive_overflow(root):
    by_order(root, ("Pow", values(INF)), ("Relu", CLEAN), ("MatMul", values(NAN)))


@case("nan", "MatMul2", "inferred")
def by_order_relu_absorbs_a_negative_overflow(root):
    by_order(root, ("Pow", values(-INF)), ("Relu", CLEAN), ("MatMul", values(NAN)))


@case("inf", "Pow0", "inferred")
def by_order_a_tanh_of_another_size_is_another_branch(root):
    by_order(root, ("Pow", values(INF)), ("Tanh", CLEAN[:2]), ("MatMul", values(NAN)))


@case("inf", "Pow0", "shown", rule="died_out")
def an_overflow_that_a_sum_has_spread_is_not_harmless(root):
    graph(step(root), ("Pow", values(INF)), ("Cumsum", values(INF, INF)), ("Tanh", CLEAN))


@case("nan", "Module.fc.Linear.forward.0", "shown")
def a_backward_call_inherits_the_nan_of_its_forward_call(root):
    entries = {
        "Module.fc.Linear.forward.0": call(tensor(2.0), tensor(NAN)),
        "Module.loss.Where.forward.0": call(tensor(NAN), tensor(3.0)),
        "Module.fc.Linear.backward.0": {"input": [tensor(4.0)], "output": [tensor(NAN, shape=[2, 5])]},
    }
    write_step(root, entries)


@case("inf", "Module.fc.Linear.backward.0", "shown")
def an_infinite_gradient_in_the_last_step_is_no_loss_scaling(root):
    for number, high in enumerate([1.0, INF]):
        entries = {"Module.fc.Linear.backward.0": {"input": [tensor(2.0)], "output": [tensor(high)]}}
        write_step(root, entries, number=number)


@case("nan", "Tensor.sqrt.0.forward", "inferred")
def two_nan_inputs_with_equal_statistics_are_two_tensors(root):
    entries = {
        "Tensor.sqrt.0.forward": call(tensor(2.0), tensor(NAN)),
        "Tensor.div.0.forward": call(tensor(3.0), tensor(NAN)),
        "Tensor.add.0.forward": call(tensor(NAN), tensor(NAN), input_kwargs={"other": tensor(NAN)}),
    }
    write_step(root, entries)


@case("nan", "Module.fc.Linear.forward.0", "shown")
def a_bad_parameter_is_no_heir_of_an_earlier_nan_that_was_replaced(root):
    entries = {
        "Tensor.sqrt.0.forward": call(tensor(2.0), tensor(NAN)),
        "Torch.nan_to_num.0.forward": call(tensor(NAN), tensor(3.0)),
        "Module.fc.Linear.forward.0": call(
            tensor(3.0), tensor(NAN, shape=[2, 4]), parameters={"weight": tensor(NAN, shape=[4, 3])}
        ),
    }
    write_step(root, entries)


@case(None)
def a_module_dump_only_moves_memory_that_nothing_has_written(root):
    entries = {
        "Tensor.view.0.forward": call(tensor(NAN), tensor(NAN)),
        "Tensor.add.0.forward": call(tensor(2.0), tensor(3.0)),
    }
    write_step(root, entries)


@case("nan", [], "unknown")
def compiled_code_may_have_made_the_nan(root):
    write_step(root, {"Module.fc.Linear.forward.0": call(tensor(NAN), tensor(NAN))}, has_unrecorded_code=True)


@case("nan", "Sqrt1", "shown")
def a_rank_that_receives_the_nan_early_in_its_program_is_no_culprit(root):
    graph(step(root, device=0), ("HcomReceive", values(NAN)), ("Sqrt", values(NAN)))
    graph(step(root, device=1), ("HcomReceive", CLEAN), ("Sqrt", values(NAN)))


@case("nan", "Sqrt0", "shown")
def at_one_place_in_the_program_the_earlier_device_leads(root):
    graph(step(root, device=0), ("Sqrt", values(NAN)))
    graph(step(root, device=1, time=EPOCH - 10**3), ("Sqrt", values(NAN)))


@case("nan", "body", "inferred")
def the_first_turn_of_a_loop_comes_before_the_operators_after_it(root):
    for device, first_bad in (0, 1), (1, 0):
        folder = step(root, device=device)
        for position, name in enumerate(["body", "test", "body"]):
            folder.op(name, values(NAN) if position >= first_bad else CLEAN)


@case("nan", [], "unknown")
def the_origin_may_be_in_the_lost_end_of_an_archive(root):
    by_order(root / "host", ("Sqrt", values(NAN)), ("Add", values(NAN)))
    archive = Path(shutil.make_archive(root / "host", "tar", root / "host"))
    shutil.rmtree(root / "host")
    archive.write_bytes(archive.read_bytes().rstrip(b"\0")[:-100])


@case("nan", "Sqrt1", "shown")
def a_nan_explains_a_later_nan_better_than_an_earlier_infinity_does(root):
    graph(step(root), ("Pow", values(INF)), ("Sqrt", values(NAN), -1), ("Add", values(NAN), 0, 1))


@case("nan", [], "unknown")
def a_second_input_that_an_operator_wrote_is_no_weight(root):
    folder, inputs = step(root), [Stored(CLEAN, address=1), Stored(values(NAN), address=2)]
    folder.op("keys", Stored(CLEAN, address=2), inputs=inputs[:1], op_type="Add")
    folder.op("scores", Stored(values(NAN), address=3), inputs=inputs, op_type="MatMul")


@case(None)
def a_constant_at_the_limit_is_no_saturation(root):
    bound = np.full(4, 65504, np.float16)
    graph(step(root), ("Fill", bound), ("Tile", np.tile(bound, 2)), ("Minimum", CLEAN, -1, 1))


@case("saturation", "Mul1", "shown")
def a_constant_at_the_limit_does_not_excuse_what_is_computed_from_it(root):
    graph(step(root), ("Fill", np.full(4, 65504, np.float16)), ("Mul", values(65504), -1, 0))


@case("saturation", "scores", "inferred")
def by_order_a_product_at_the_lower_limit_is_not_the_mask_before_it(root):
    folder = step(root)
    folder.statistics("mask", min=-65504.0, max=0.0)
    folder.statistics("scores", "MatMul", min=-65504.0, max=3.0)


@case("overflow_record", [], "shown")
def a_record_without_an_operator_hides_no_later_record(root):
    graph(folder := step(root), ("Add", CLEAN))
    folder.time -= 1000
    folder.overflow_record(task=90)
    folder.overflow_record(task=1)


@case("nan", "Tensor.sqrt.0.forward", "shown")
def a_module_returns_the_nan_that_one_child_made_and_another_replaced(root):
    entries = {
        "Tensor.sqrt.0.forward": call(tensor(2.0), tensor(NAN)),
        "Torch.nan_to_num.0.forward": call(tensor(NAN), tensor(3.0)),
        "Module.block.Block.forward.0": call(tensor(2.0), tensor(NAN)),
    }
    parents = {"Tensor.sqrt.0.forward": "Module.block.Block.forward.0"}
    write_step(root, entries).with_name("construct.json").write_text(json.dumps(parents))


@case("saturation", "Module.block.Block.forward.0", "shown")
def a_mask_inside_a_module_does_not_excuse_its_result(root):
    sound, mask, result = (
        tensor(high, low, dtype="torch.float16")
        for high, low in [(2.0, -1.0), (0.0, -65504.0), (5.0, -65504.0)]
    )
    entries = {
        "Torch.where.0.forward": call(sound, mask),
        "Module.block.Block.forward.0": call(sound, {**result, "shape": [2, 7]}),
    }
    write_step(root, entries)


@case("nan", [], "unknown")
def addmm_takes_its_bias_first_and_its_data_second(root):
    step(root).op("fc", values(NAN), inputs=[CLEAN, values(NAN), CLEAN], op_type="addmm")


@case("nan", "fc", "shown")
def the_bias_of_addmm_is_a_weight(root):
    step(root).op("fc", values(NAN), inputs=[values(NAN), CLEAN, CLEAN], op_type="addmm")


@case("saturation", "MatMul0", "inferred")
def by_order_a_product_may_have_read_saturated_values_before_tanh_did(root):
    saturated, clean = values(65504, dtype=np.float16), values(dtype=np.float16)
    by_order(root, ("MatMul", saturated), ("MatMul", clean), ("Pow", saturated), ("Tanh", clean))


@case(None)
def by_order_tanh_absorbs_the_saturation_of_the_product_before_it(root):
    saturated, clean = values(65504, dtype=np.float16), values(dtype=np.float16)
    by_order(root, ("MatMul", saturated), ("Pow", saturated), ("Tanh", clean), ("MatMul", clean))


@case("nan", "Module.attn.Attention.forward.0", "shown")
def memory_that_a_module_has_freed_is_used_again_outside_it(root):
    def held(high, address):
        return tensor(high, address=address)

    entries = {
        "Module.attn.sm.Softmax.forward.0": call(held(INF, 2), held(NAN, 3)),
        "Module.attn.Attention.forward.0": call(held(2.0, 1), held(NAN, 4)),
        "Module.out.Linear.forward.0": call(held(NAN, 3), held(NAN, 5)),
    }
    parents = {"Module.attn.sm.Softmax.forward.0": "Module.attn.Attention.forward.0"}
    write_step(root, entries).with_name("construct.json").write_text(json.dumps(parents))


@case("saturation", "MatMul0", "inferred")
def by_order_a_later_tanh_does_not_excuse_saturation_before_a_product(root):
    saturated, clean = values(65504, dtype=np.float16), values(dtype=np.float16)
    by_order(root, ("MatMul", saturated), ("MatMul", clean), ("Tanh", clean))


def stage(root, rank, given, result, name="Module.0.Linear.forward.0", **more):
    write_step(root, {name: call(tensor(given, **more), tensor(result))}, f"rank{rank}")


@case("nan", [0], "shown")
def a_stage_that_received_a_nan_is_not_its_origin(root):
    first = {"Module.0.Linear.forward.0": call(tensor(1.0), tensor(2.0))}
    write_step(root, first | {"Module.1.Linear.forward.0": call(tensor(2.0), tensor(NAN))}, "rank0")
    stage(root, 1, NAN, NAN, requires_grad=True)


@case("nan", [1], "shown")
def a_stage_without_gradients_is_known_by_its_other_modules(root):
    stage(root, 0, NAN, NAN, "Module.layers.8.Linear.forward.0")
    stage(root, 1, 1.0, NAN, "Module.layers.7.Linear.forward.0")


@case("nan", [0], "inferred")
def bad_data_belongs_to_the_first_stage(root):
    for rank in range(3):
        stage(root, rank, NAN, NAN, requires_grad=rank > 0)


@case("nan", [], "unknown")
def bad_data_of_a_replica_was_not_sent_by_another(root):
    first = {"Module.0.Linear.forward.0": call(tensor(1.0), tensor(2.0))}
    write_step(root, first | {"Module.1.SyncBatchNorm.forward.0": call(tensor(2.0), tensor(NAN))}, "rank0")
    stage(root, 1, NAN, NAN)


@case("nan", [1], "shown")
def a_gathered_weight_belongs_to_the_rank_with_the_bad_shard(root):
    for rank, shard in enumerate([1.0, NAN, 2.0]):
        weights = {"weight": tensor(NAN, shard=tensor(shard))}
        entry = call(tensor(1.0), tensor(NAN), parameters=weights)
        write_step(root, {"Module.0.Linear.forward.0": entry}, f"rank{rank}")


@case("undecided", [], "unknown")
def an_output_without_statistics_is_not_cleared(root):
    output = tensor(1.0) | dict.fromkeys(("Max", "Min", "Mean", "Norm"))
    write_step(root, {"Module.0.Linear.forward.0": call(tensor(1.0), output)})


@case("nan", "Module.0.Linear.forward.0", "shown")
def statistics_may_spell_nan_as_a_word(root):
    output = tensor(1.0) | dict.fromkeys(("Max", "Min", "Mean", "Norm"), "nan")
    write_step(root, {"Module.0.Linear.forward.0": call(tensor(1.0), output)})
