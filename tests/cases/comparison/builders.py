import ml_dtypes

from cases import case
from synth.operators import step
from synth.values import INF, values

BASE = values(dtype="float32")


def write(root, *rows):
    """Each row has a type, my output and the golden one."""
    mine, golden = step(root / "mine"), step(root / "golden")
    for index, (op_type, own, other) in enumerate(rows):
        mine.op(f"{op_type}{index}", own, op_type=op_type)
        golden.op(f"{op_type}{index}", other, op_type=op_type)


def off(op_type, share, dtype="float32"):
    return op_type, (BASE * (1 + share)).astype(dtype), BASE


@case("jump", "Mul2")
def an_error_grows_tenfold_and_is_magnified_later(root):
    write(root, off("Add", 5e-5), off("Add", 1e-4), off("Mul", 1e-3), off("Exp", 0.5))


@case(None)
def an_error_grows_threefold(root):
    write(root, off("Add", 5e-5), off("Add", 1e-4), off("Mul", 3e-4), off("Add", 3e-4))


@case("jump", "Mul1")
def one_percent_is_above_the_rounding_of_float16(root):
    write(root, off("Add", 0, "float16"), off("Mul", 0.01, "float16"), off("Add", 0.01, "float16"))


@case("jump", "Mul1")
def three_percent_is_above_the_rounding_of_bfloat16(root):
    write(root, *(off(*row, ml_dtypes.bfloat16) for row in [("Add", 0), ("Mul", 0.03), ("Add", 0.03)]))


@case("jump", "Mul1")
def a_factor_of_one_percent_is_no_rounding_of_bfloat16(root):
    write(root, *(off(*row, ml_dtypes.bfloat16) for row in [("Add", 0), ("Mul", 0.01), ("Add", 0.01)]))


@case("jump", "ReduceSum1")
def a_sum_that_is_far_off_is_blamed(root):
    write(root, off("Add", 0), off("ReduceSum", 0.5), off("Mul", 0.5))


@case(None)
def a_sum_that_cancels_is_not_blamed(root):
    write(root, off("Add", 0), ("ReduceSum", 1.01e-5 * BASE, 1e-5 * BASE), off("Mul", 0))


@case(None)
def an_infinity_that_tanh_absorbs(root):
    write(root, off("Add", 0, "float16"), ("Pow", values(INF), values(60000)), off("Tanh", 0, "float16"))
