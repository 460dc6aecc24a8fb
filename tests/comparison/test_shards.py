"""DTensors as msprobe records them."""

import pytest

import gedump
from synth.modules import call, tensor, write_step

ROWS, COLUMNS, SUM = {"Shard": {"dim": 0}}, {"Shard": {"dim": -1}}, {"Partial": {"reduce_op": "sum"}}


def compare(root, whole, parts):
    for side, outputs in ("golden", [whole]), ("mine", parts):
        for rank, output in enumerate(outputs):
            write_step(root / side, {"Module.up.Linear.forward.0": call(tensor(1.0), output)}, f"rank{rank}")
    return gedump.compare(root / "mine", root / "golden")


@pytest.mark.parametrize(("highest", "status"), [(4.0, 0), (5.0, 1)])
def test_the_parts_of_a_mesh_with_two_axes_make_the_whole(tmp_path, highest, status):
    mesh = {"device_mesh": [[0, 1], [2, 3]], "placements": [ROWS, COLUMNS]}
    parts = [tensor(high, **mesh) for high in (1.0, 2.0, 3.0, highest)]
    assert compare(tmp_path, tensor(4.0, shape=[4, 6], Norm=18.0), parts).exit_status == status


@pytest.mark.parametrize(("mean", "status"), [(0.75, 0), (0.5, 1)])
def test_of_the_statistics_of_partial_sums_only_the_mean_is_held_to_the_total(tmp_path, mean, status):
    parts = [tensor(1.0, Mean=own, Norm=1.0, device_mesh=[0, 1], placements=[SUM]) for own in (0.25, 0.5)]
    assert compare(tmp_path, tensor(7.0, Mean=mean), parts).exit_status == status


@pytest.mark.parametrize(
    "placed",
    [
        {"placements": [SUM]},
        {"placements": [SUM], "device_mesh": [0, 1, 2]},
        {"placements": [{"Partial": {"reduce_op": "max"}}], "device_mesh": [0, 1]},
        {"placements": [{"Shard": {"dim": 7}}], "device_mesh": [0, 1]},
        {"placements": [SUM], "groups": [[0, 2, 0]]},
        {"placements": [SUM], "groups": [[0, 10**15, 1]]},
        {"placements": [SUM] * 5000, "groups": [[0, 2, 1]] * 5000},
        {"placements": [SUM] * 8, "groups": [[0, 2, 1]] * 8},
        {"placements": "Partial", "groups": "all"},
    ],
    ids=lambda placed: str(placed)[:80],
)
def test_a_part_whose_whole_is_unknown_is_neither_blamed_nor_cleared(tmp_path, placed):
    assert compare(tmp_path, tensor(7.0, Mean=3.0), [tensor(1.0, **placed)] * 2).exit_status == 2


def test_an_operator_of_format_version_2_lacks_its_keyword_arguments(tmp_path):
    for side, high in ("mine", 3.0), ("golden", 2.0):
        write_step(
            tmp_path / side, {"Aten.add.0.forward": {"input_args": [tensor(1.0)], "output": [tensor(high)]}}
        )
    first = gedump.compare(tmp_path / "mine", tmp_path / "golden").first_divergence
    assert (first.inputs_agreed, "its keyword arguments were not recorded" in first.evidence) == (None, True)
