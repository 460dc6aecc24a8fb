import gc

import pytest

import gedump
from gedump.diagnosis import dataflow
from gedump.diagnosis.nan import occurrences, origins, tracing
from synth.operators import Stored, step
from synth.values import INF, NAN, values


@pytest.fixture
def live_values(monkeypatch):
    """With small limits. Gives how many values of the graph exist when a step has been traced."""
    monkeypatch.setattr(dataflow, "_BATCH", 50)
    monkeypatch.setattr(origins, "_FIRST_HOLDERS", 10)
    monkeypatch.setattr(origins, "_LAST_HOLDERS", 5)
    monkeypatch.setattr(tracing, "_MAX_WITHOUT_GUESSES", 3)
    counts = []

    def counting(batches):
        traced = tracing.trace(batches)
        counts.append(sum(type(item) is dataflow.Value for item in gc.get_objects()))
        return traced

    monkeypatch.setattr(occurrences, "trace", counting)
    return counts


def write_chain(root, rows, *, with_inputs=True):
    folder, given = step(root), Stored(values(), address=0x100)
    for index, (op_type, array) in enumerate(rows):
        result = Stored(array, address=0x1000 * (1 + index % 2))
        folder.op(f"op{index}", result, inputs=[given] if with_inputs else [], op_type=op_type)
        given = result


@pytest.mark.parametrize("with_inputs", [True, False])
@pytest.mark.parametrize("bad", [NAN, INF])
def test_a_long_step_is_counted_whole_but_not_kept_whole(tmp_path, live_values, bad, with_inputs):
    write_chain(
        tmp_path, [("Add", values())] * 300 + [("MatMul", values(bad))] * 300, with_inputs=with_inputs
    )
    (found,) = gedump.analyze(tmp_path).numerics
    assert (found.op_name, found.spread, found.last_affected) == ("op300", 299, "op599")
    assert live_values[0] < 300  # Of 600 without inputs, and 1,200 with them.


@pytest.mark.parametrize(("middle", "is_harmless"), [("Add", True), ("MatMul", False)])
def test_the_middle_of_a_long_path_decides_whether_it_did_harm(tmp_path, live_values, middle, is_harmless):
    adds = [("Add", values(INF))] * 80
    write_chain(tmp_path, [*adds, (middle, values(INF)), *adds, ("Tanh", values())])
    assert [found.benign for found in gedump.analyze(tmp_path).numerics] == [is_harmless]
