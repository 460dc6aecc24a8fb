"""The error and the place of a kernel's fault, which each chip prints in its own way."""

import pytest

from gedump.diagnosis.crash.kernels import error_numbers, is_trap, pc_offset
from gedump.report.wording import say


@pytest.mark.parametrize(
    ("fields", "numbers", "trap"),
    [
        ({"core_error": "0x800000", "chip": "0"}, [23], False),
        ({"core_error": "0", "core_errors": "0, 0x2, 0"}, [65], False),
        ({"core_errors": "95, 286"}, [95, 286], True),
        ({"core_error": "95", "is_a5": "0"}, [95], False),
        ({"core_errors": "0, 0, 0x11e"}, [129, 130, 131, 132, 136], False),
    ],
)
def test_the_950_lists_numbers_and_the_others_masks(fields, numbers, trap):
    assert (error_numbers(fields), is_trap(fields)) == (numbers, trap)


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        ({"core_error": "0x800000", "chip": "0", "mte": "0x100000010"}, "pc offset 0x440"),
        ({"core_errors": "0x800000, 0, 0", "mte": "0x100000010"}, "pc offset 0x440"),
        ({"core_error": "0x800000", "chip": "0"}, "pc offset about 0x500"),
        ({"core_error": "0x800000", "mte": "0x100000010"}, "pc offset about 0x500"),
    ],
)
def test_the_failing_units_register_corrects_the_program_counter(fields, place):
    assert say(pc_offset(fields | {"pc_start": "0x124000000000", "pc": "0x124000000500"})) == place
