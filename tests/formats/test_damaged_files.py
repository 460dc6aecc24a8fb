"""Real files with bytes changed or cut off: every command answers, and none raises."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from gedump.errors import FormatError
from gedump.formats.cann.overflow_record import parse_record, vendor_json
from gedump.formats.folders import where_of
from gedump.formats.names import name_before_copying, parse_name
from gedump.storage.file import Folder
from synth.megamoe import Job
from synth.operators import fractal_nz, fractal_z, nc1hwc0, step
from synth.windows import write_window

WORDS = st.sampled_from([0, 1, 2, 0x7F, 0xFFFF, 0x5A5A5A5A, 2**31 - 1, 2**31, 2**32 - 1])
PATCHES = st.binary(min_size=1, max_size=2) | WORDS.map(lambda word: word.to_bytes(4, "little"))


def packed(soc):
    return lambda folder, _: (Job(soc, faults=[(2, 1, 4)]).write(folder)[2], [(0, 64), (0, 1500)])


def window(**options):
    def write(folder, _):
        paths = [write_window(folder, rank, 4, 5, 4, absent=[1], **options) for rank in range(4)]
        return paths[2], [(768 << 10, (768 << 10) + 64), (768 << 10, 772 << 10), (818 << 10, 822 << 10)]

    return write


def container(folder, _):
    values = np.float16([[[[1, np.nan], [-np.inf, 65504]]] * 3] * 2)
    path = step(folder).op("op", fractal_nz(values), nc1hwc0(values), inputs=[fractal_z(values), values])
    return path, [(0, 8 + path.read_bytes()[0])]


def vendor_written(pattern):
    def copy(folder, data):
        original = min((data / "operator-dumps").rglob(pattern))
        shutil.copytree(original.parent, folder)
        return folder / original.name, [(0, min(original.stat().st_size, 400))]

    return copy


SAMPLES = {
    "packed A5": packed("a5"),
    "packed A3": packed("a3"),
    "window": window(),
    "window A2": window(a2=[4] * 8),
    "container": container,
    "overflow record": vendor_written("Opdebug.*"),
    "exception": vendor_written("exception_info.*"),
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_damaged_file_gets_an_answer_from_every_command(cli, data, tmp_path, kind):
    tree = tmp_path / "tree"
    path, areas = SAMPLES[kind](tree, data)
    sound = path.read_bytes()
    shutil.copytree(tree, tmp_path / "golden")
    offsets = st.one_of(st.integers(start, end - 1) for start, end in areas)

    @settings(max_examples=60)
    @given(st.lists(st.tuples(offsets, PATCHES), max_size=4), st.just(len(sound)) | offsets)
    def check(patches, size):
        content = bytearray(sound)
        for offset, patch in patches:
            content[offset : offset + len(patch)] = patch
        path.write_bytes(content[:size])
        analysis = cli("analyze", tree, "--html", tmp_path / "page", "--trace", tmp_path / "trace")
        shown = cli("show", path, "--json")
        assert shown.exit_code == (2 if shown.json["problems"] else 0)
        if shown.json["kind"] == "unreadable":
            assert analysis.exit_code != 0
            assert str(path) in [item["file"] for item in cli("analyze", tree, "--json").json["problems"]]
        assert cli("show", path).exit_code == shown.exit_code
        assert cli("convert", path, "-o", tmp_path / "arrays", "-f", "origin").exit_code in (0, 2)
        compared = cli("compare", tree, tmp_path / "golden", "--json")
        if kind == "container" and shown.json["problems"]:
            assert compared.exit_code != 0
        if kind == "container" and content[:size] == sound:
            assert compared.exit_code == 0

    check()


@given(st.lists(WORDS | st.integers(0, 120), min_size=20, max_size=120) | st.lists(WORDS))
def test_any_words_are_an_overflow_record_or_a_format_error(words):
    words = [0x5A5A5A5A, *words]
    try:
        record = parse_record(b"".join(word.to_bytes(4, "little") for word in words))
    except FormatError:
        return
    details = vendor_json(record)["acc_list"]
    assert details["acc_type"] == ["AIC", "AIV", "AICPU", "SDMA"][words[3]]
    assert details["data"]["task_id"] == words[10] + (words[11] << 32)


NAME_PARTS = st.sampled_from(
    ["mc2_exception_info_MegaMoe", "exception_info", "Opdebug", "FFTSPLUS", "custom", "csv", "core", "", "٣"]
) | st.sampled_from([1, 5, 16, 17, 30]).flatmap(lambda size: st.text("0129", min_size=size, max_size=size))


@settings(max_examples=500)
@given(st.lists(NAME_PARTS, max_size=9))
def test_any_name_is_a_dumps_or_not(parts):
    if name := parse_name(".".join(parts)):
        assert name.op_name in ".".join(parts)
        assert (name.at.iso() or "") < "3000"
        assert name_before_copying(".".join(parts) + " (1)") == ".".join(parts)
    assert "/".join(["/run", *filter(None, parts)]).startswith(
        where_of(Folder.at("/".join(["/run", *parts]))).root
    )
