"""The records of `check`, written without torch."""

import pytest

import gedump
from cases.wrong_operator.builders import rank, tally, wrong

SAME = "the float64 result of the same inputs"


def values(kind, number=0.0):
    return {"kind": "values", "count": 9, "size": 12, "pattern": {"kind": kind, "number": number}}


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        (values("factor", 2.34567), f"the output is 2.346 times {SAME}"),
        (values("factor", 1.01234), f"the output is 1.012 times {SAME}"),
        (values("offset", 0.5), f"the output is {SAME} plus 0.5"),
        (values("transposed"), f"the output is {SAME}, with the last two axes transposed"),
        (values("permuted"), f"the output has the values of {SAME} in another order"),
        (values("zeros"), f"the output has zeros in at least 9 of 12 values, where {SAME} has none"),
        (
            {"kind": "values", "index": [1], "count": 2, "size": 12, "largest": 40},
            f"output [1] differs from {SAME} in 2 of 12 values, by up to 40 times what rounding explains",
        ),
        ({"kind": "shape", "count": 2, "size": 12}, f"the output has 2 values, and {SAME} has 12"),
        (
            {"kind": "stray_write", "argument": "out", "count": 4},
            "the call changed 4 bytes beside the argument out, in the same storage",
        ),
    ],
)
def test_each_kind_of_fault_is_told(tmp_path, fault, why):
    rank(tmp_path, 0, [tally()], [wrong(fault=fault)])
    assert gedump.analyze(tmp_path).conclusion.evidence[0].text == why


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"gaps": {"declined": "mode"}}, "does not know an argument of npu::op (mode)"),
        ({"gaps": {"failed": ""}}, "the reference failed for npu::op"),
        ({"gaps": {"too_large": ""}}, "too large: npu::op"),
        ({"gaps": {"too_slow": ""}}, "too slow for npu::op"),
        ({"gaps": {"unreadable": ""}}, "cannot read the tensors of npu::op"),
        ({"gaps": {"random": ""}}, "random, and left out: npu::op"),
        ({"gaps": {"collective": ""}}, "collectives, and left out: npu::op"),
        ({"remarks": ["short_inputs"]}, "see allow_hf32) in npu::op"),
        ({"remarks": ["short_sums"]}, "partial sums have 16 bits in npu::op"),
        ({"remarks": ["tanh_gelu"]}, "the tanh form of gelu is used in npu::op"),
        ({"remarks": ["saved_variance"]}, "inverse standard deviation in npu::op"),
        ({"remarks": ["busy_memory"]}, "changed during npu::op"),
        ({"remarks": ["in_part"]}, "only a part was checked: npu::op"),
    ],
)
def test_each_gap_and_remark_names_its_operator(tmp_path, more, words):
    rank(tmp_path, 0, [tally(), tally("npu::op", **more)])
    findings = gedump.analyze(tmp_path)
    assert (findings.exit_status, words in " ".join(findings.notes)) == (0, True)


@pytest.mark.parametrize(("kinds", "checked", "status"), [(1, 1, 0), (8, 6, 0), (8, 5, 2)])
def test_an_all_clear_needs_three_quarters_of_the_kinds(tmp_path, kinds, checked, status):
    rank(tmp_path, 0, [tally(kinds=kinds, checked=checked) | {"covered_values": 1000}])
    assert gedump.analyze(tmp_path).exit_status == status


def test_the_reproducer_of_a_second_start_is_found(tmp_path):
    rank(tmp_path / "attempt2", 0, [tally()], [wrong(reproducer="attempt2/checks/rank0-aten.mm")], attempt=2)
    assert (
        gedump.analyze(tmp_path).conclusion.advice[1]
        == f"gedump shrink {tmp_path}/attempt2/checks/rank0-aten.mm"
    )
