import json
import math
import pickle
import shutil
import struct
import zipfile

import numpy as np
import pytest

import gedump
from synth.modules import call, tensor, write_step
from synth.operators import EPOCH, Stored, dump_bytes

NAN, INF = math.nan, math.inf


def save_tensor(path, array, strides, offset=0):
    def text(value):
        return b"X" + struct.pack("<I", len(value)) + value.encode()

    def numbers(values):
        return pickle.dumps(tuple(values), 2)[2:-3]

    storage = b"(" + text("storage") + b"ctorch\nFloatStorage\n" + text("0") + text("npu:0") + b"K\6tQ"
    arguments = (
        storage
        + b"K"
        + bytes([offset])
        + numbers(array.shape)
        + numbers(strides)
        + b"\x89ccollections\nOrderedDict\n)R"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("x/data.pkl", b"\x80\2ctorch._utils\n_rebuild_tensor_v2\n(" + arguments + b"tR.")
        archive.writestr("x/data/0", array.tobytes("A"))


SOUND = {
    "Tensor.__setitem__.0.forward": call(tensor(NAN), None),
    "Tensor.masked_fill.0.forward": call(tensor(1.0), tensor(1.0, -INF)),
    "Functional.softmax.0.forward": call(tensor(1.0, -INF), tensor(0.9, 0.0)),
}
FAULT = {
    "Torch.sqrt.0.forward": call(tensor(2.0), tensor(NAN)),
    "Module.mlp.down.Linear.forward.0": call(tensor(NAN), tensor(NAN)),
    "Module.mlp.Mlp.forward.0": call(tensor(2.0), tensor(NAN)),
}


def test_masks_and_unwritten_memory_are_no_fault_and_a_module_inherits_from_its_calls(tmp_path):
    write_step(tmp_path, SOUND)
    assert gedump.analyze(tmp_path).exit_status == 0
    path = write_step(tmp_path, SOUND | FAULT)
    frames = ["File /x/torch/nn/a.py, line 1, in f, \n x", "File /job/model.py, line 7, in forward, \n x"]
    path.with_name("stack.json").write_text(json.dumps({"0": [["Torch.sqrt.0.forward"], frames]}))
    for root in tmp_path, shutil.make_archive(tmp_path.with_suffix(".packed"), "gztar", tmp_path):
        verdict = gedump.analyze(root).verdict
        assert (verdict.op_name, verdict.site) == ("Torch.sqrt.0.forward", "/job/model.py:7 in forward")


def test_a_nan_that_appears_between_modules_is_blamed_on_their_parent(tmp_path):
    write_step(tmp_path, {name: entry for name, entry in FAULT.items() if name.startswith("Module")})
    assert gedump.analyze(tmp_path).conclusion.op_name == "Module.mlp.Mlp.forward.0"


def test_a_model_that_returns_a_childs_result_is_not_blamed_when_another_child_drops_the_nan(tmp_path):
    entries = {
        "Module.encoder.Linear.forward.0": call(tensor(2.0), tensor(NAN)),
        "Module.pooler.Pooler.forward.0": call(tensor(NAN), tensor(0.5)),
        "Module.Model.forward.0": call(tensor(2.0), tensor(NAN)),
    }
    write_step(tmp_path, entries)
    assert [item.op_name for item in gedump.analyze(tmp_path).numerics] == ["Module.encoder.Linear.forward.0"]


@pytest.mark.parametrize("peak", [65504.0, INF])
@pytest.mark.parametrize(
    ("first_result", "culprit"), [(NAN, "Module.a.q.Linear"), (3.0, "Module.b.Attention")]
)
def test_an_overflow_explains_a_nan_in_its_parents_code_but_not_after_a_clean_result(
    tmp_path, peak, first_result, culprit
):
    def half(high):
        return tensor(high, dtype="torch.float16")

    entries = {
        "Module.a.q.Linear.forward.0": call(half(2.0), half(peak)),
        "Module.a.out.Linear.forward.0": call(half(first_result), half(first_result + 1)),
        "Module.a.Attention.forward.0": call(half(2.0), half(first_result + 1)),
        "Module.b.out.Linear.forward.0": call(half(NAN), half(NAN)),
        "Module.b.Attention.forward.0": call(half(first_result + 1), half(NAN)),
    }
    write_step(tmp_path, entries)
    assert gedump.analyze(tmp_path).verdict.op_name == f"{culprit}.forward.0"


@pytest.mark.parametrize("norm", ["BatchNorm2d", "InstanceNorm1d", "LayerNorm"])
def test_an_overflow_that_vanishes_after_a_norm_is_a_finding(tmp_path, norm):
    entries = {
        "Module.conv.ConvTranspose2d.forward.0": call(tensor(2.0), tensor(3.0, -INF)),
        f"Module.norm.{norm}.forward.0": call(tensor(3.0, -INF), tensor(4.0, -INF)),
        "Module.act.ReLU.forward.0": call(tensor(4.0, -INF), tensor(4.0, 0.0)),
    }
    write_step(tmp_path, entries)
    assert gedump.analyze(tmp_path).verdict.op_name == "Module.conv.ConvTranspose2d.forward.0"


def test_a_file_that_is_cut_anywhere_is_never_an_all_clear(tmp_path):
    text = write_step(tmp_path, SOUND | FAULT).read_text()
    for end in range(0, len(text) - 4, 97):
        write_step(tmp_path, {}).write_text(text[:end])
        findings = gedump.analyze(tmp_path)
        assert (findings.exit_status, len(findings.problems)) == (1 if findings.verdict else 2, 1)


def test_a_nan_is_followed_through_a_collective_to_its_rank(tmp_path):
    for rank, own in enumerate([tensor(1.5), tensor(NAN)]):
        entries = {
            "Torch.sqrt.0.forward": call(tensor(2.0), own),
            "Distributed.all_reduce.0.forward": call(own, tensor(NAN)),
        }
        write_step(tmp_path, entries, f"rank{rank}")
    assert gedump.analyze(tmp_path).conclusion.culprit_ranks == [1]


def test_runs_pair_by_module_path_whatever_their_wrappers_and_classes(tmp_path):
    for side, prefix, norm, high in ("mine", "module.", "AscendRMSNorm", 3.3), ("golden", "", "RMSNorm", 3.0):
        entries = {
            f"Module.{prefix}up.Linear.forward.0": call(tensor(1.0), tensor(2.0)),
            f"Module.{prefix}norm.{norm}.forward.0": call(tensor(2.0), tensor(high)),
        }
        write_step(tmp_path / side, entries)
    first = gedump.compare(tmp_path / "mine", tmp_path / "golden").first_divergence
    assert (first.op_name, first.inputs_agreed) == ("Module.module.norm.AscendRMSNorm.forward.0", True)


def test_saved_tensors_are_read_without_torch(cli, tmp_path):
    array = np.asfortranarray(np.float32([[1, 2, 3], [4, NAN, 6]]))
    path = write_step(
        tmp_path / "run", {"Torch.sqrt.0.forward": call(tensor(2.0), tensor(NAN, data_name="out.pt"))}
    )
    save_tensor(path.parent / "dump_tensor_data" / "out.pt", array, (1, 2))
    assert gedump.analyze(tmp_path / "run").verdict.spots.examples[0].index == [1, 1]
    (converted,) = gedump.convert(tmp_path / "run", tmp_path / "out").files
    np.testing.assert_array_equal(np.load(converted), array)
    assert all(
        "Torch.sqrt.0" in cli(*command).stdout for command in (["ls", tmp_path / "run"], ["show", path])
    )
    save_tensor(tmp_path / "past.pt", array, (1, 2), offset=1)
    with pytest.raises(gedump.FormatError, match="larger than its storage"):
        gedump.open(tmp_path / "past.pt")


def test_the_four_files_of_an_eager_call_are_one_operator(tmp_path):
    (folder := tmp_path / "20261017014900" / "0").mkdir(parents=True)
    calls = [
        ("aclnnInplaceZero", "ZerosLikeAiCore", NAN, 0),
        ("aclnnMul", "MulAiCore", 0, INF),
        ("aclnnMul", "MulAiCore", INF, INF),
    ]
    for number, (api, kernel, *held) in enumerate(calls):
        given, result = (
            [Stored(np.float16([1, value]), address=number + at + 1)] for at, value in enumerate(held)
        )
        files = [
            ("L2", api, given, []),
            ("L0", kernel, given, []),
            ("L0", kernel, [], result),
            ("L2", api, [], result),
        ]
        for at, (level, name, inputs, outputs) in enumerate(files):
            path = folder / f"{api}_{number}_{level}.{name}.65535.65535.{EPOCH + 4 * number + at}"
            path.write_bytes(dump_bytes(name, inputs, outputs))
    findings = gedump.analyze(tmp_path)
    assert (findings.operators, findings.verdict.op_name, findings.verdict.spread) == (
        3,
        "aclnnMul_1/MulAiCore",
        1,
    )


@pytest.mark.parametrize("piece", [64, 65, 1000])
def test_a_file_is_read_in_pieces_of_any_size(tmp_path, monkeypatch, piece):
    monkeypatch.setattr("gedump.formats.msprobe.entries._PIECE", piece)
    entries = {
        f"Module.层{at}.Linear.forward.0": call(tensor(at + 0.5), tensor(at + 1.5)) for at in range(40)
    }
    write_step(tmp_path, entries, has_unrecorded_code=True)
    findings = gedump.analyze(tmp_path)
    assert (findings.operators, "compiled" in findings.problems[0].message) == (40, True)
