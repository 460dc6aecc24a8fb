import pytest

from gedump.values.bad_values import Taint, is_a_fault_by_itself
from gedump.values.operators import Kind


@pytest.mark.parametrize(
    ("taint", "kind", "is_module", "is_fault"),
    [
        (Taint.NAN, Kind.ELEMENTWISE, False, True),
        (Taint.NEG_INF, Kind.PRODUCT, False, True),
        (Taint.POS_INF, Kind.ELEMENTWISE, False, False),
        (Taint.POS_INF, Kind.UNKNOWN, True, True),
        (Taint.NEG_INF, Kind.UNKNOWN, True, False),
    ],
)
def test_a_recorder_counts_only_what_no_later_operator_can_excuse(taint, kind, is_module, is_fault):
    assert is_a_fault_by_itself(taint, kind, is_module=is_module) is is_fault
