"""Which module grew when the loss did, from records that are written without torch."""

import math

import pytest

import gedump
from synth.histories import write_history
from synth.modules import tensor, write_record, write_step

GREW = "in step {}, the first module that grew is Module.b.Linear.forward.0: its largest value "


def module(given=1.0, weight=1.0, result=2.0):
    entry = {"input_args": [tensor(given, -0.5)], "input_kwargs": {}, "output": [tensor(result, -0.25)]}
    return entry | {"parameters": {"weight": tensor(weight, -0.125)}}


@pytest.mark.parametrize(
    ("step", "changed", "why"),
    [
        (30, module(result=200.0), GREW.format(30) + "went from 2 in step 20 to 200"),
        (31, module(result=200.0), GREW.format(31) + "went from 2 in step 20 to 200"),
        (
            30,
            module(100.0, result=200.0),
            GREW.format(30) + "went from 2 in step 20 to 200; its input had grown already",
        ),
        (
            30,
            module(weight=100.0, result=200.0),
            GREW.format(30) + "went from 2 in step 20 to 200; its weight had grown",
        ),
        (30, module(result=math.nan), GREW.format(30) + "was 2 in step 20, and it now holds NaN or Inf"),
        (
            30,
            module(),
            "no module's values grew in step 30, so look at the labels and at the code of the loss",
        ),
        (31, module(), "the modules of step 30 were not recorded, and none had grown in step 31"),
    ],
)
def test_the_first_module_that_grew_is_named(tmp_path, step, changed, why):
    write_history(tmp_path, 0, 1, 60, loss=lambda rank, step: 2.5 if step < 30 else 900)
    write_record(tmp_path, steps=60, world_size=1)
    for number, second in (20, module()), (step, changed):
        entries = {"Module.a.Linear.forward.0": module(3.0, result=4.0), "Module.b.Linear.forward.0": second}
        write_step(tmp_path, entries, "rank0", number)
    (failure,) = gedump.analyze(tmp_path).failures
    assert why in [citation.text for citation in failure.conclusion.evidence]
