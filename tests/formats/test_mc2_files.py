import os
import struct

import pytest

import gedump
from synth.megamoe import Job, file_name
from synth.windows import write_window


def test_a_packed_file_opens_with_named_regions_and_live_stamps(data):
    (path,) = (data / "mc2-incidents" / "stuck-core" / "5").iterdir()
    dump = gedump.open(path)
    assert (dump.rank, dump.world_size, dump.execution, dump.tiling["topK"]) == (5, 8, 23, 4)
    assert list(dump.cores[18].cycles) == [0, 1, 3, 4]
    assert dump.records[18].stage_cycle[9] > 0
    assert dump.regions["wave_counters"][16:19].tolist() == [[3, 3], [1, 1], [2, 2]]


def test_show_prints_either_form(cli, data, tmp_path):
    (path,) = (data / "mc2-incidents" / "stuck-core" / "5").iterdir()
    assert "MOE_GMM1_ACTIVATION  0-71" in cli("show", path).stdout
    assert "COMPLETE" not in cli("show", path, "--json").json["cores"][0]["entered"]
    window = write_window(tmp_path, 3, 4, 5, 4, absent=[1], shifted=True)
    assert "rank 3 of 4, base 3072" in cli("show", window).stdout
    assert cli("show", window, "--json").json["dispatch"]["missing"] == [1]


def test_a_megamoe_window_is_read_as_a_region(data, tmp_path):
    (case,) = (data / "mc2-vectors").glob("01-*")
    path = tmp_path / file_name("MegaMoe")
    path.write_bytes((case / "region.bin").read_bytes().ljust(1 << 20, b"\0"))
    assert gedump.open(path).records == gedump.open(case / "packed.bin").records
    assert gedump.open(path).regions == {}


@pytest.mark.parametrize(
    ("offset", "code", "value", "cause"),
    [
        (0, "i", 7, "magic"),
        (16, "i", -1, "opType"),
        (20, "i", 2**31 - 1, "stageNum"),
        (20, "i", -3, "-3 stages"),
        (28, "I", 2**32 - 1, "numBlocks"),
        (28, "I", 0, "0 cores"),
        (48 + 216 + 8 * 88 + 8, "Q", 2**63, "overflows"),
    ],
)
def test_absurd_fields_give_one_line_and_spare_the_other_files(cli, tmp_path, offset, code, value, cause):
    path = Job("a5", faults=[(2, 1, 4)]).write(tmp_path / "夜间 job, 1")[0]
    content = bytearray(path.read_bytes())
    struct.pack_into("<" + code, content, offset, value)
    path.write_bytes(content)
    shown = cli("show", path)
    assert (shown.exit_code, shown.stderr.count("\n")) == (2, 1)
    assert str(path) in shown.stderr
    assert cause in shown.stderr
    assert cli("analyze", tmp_path, "--json").json["incidents"][0]["culprit_ranks"] == [2]


def test_links_neither_loop_nor_double_files(tmp_path):
    paths = Job("a5").write(tmp_path / "run")
    (tmp_path / "a-loop").symlink_to(tmp_path)
    (tmp_path / paths[0].name).symlink_to(paths[0])
    (tmp_path / "notes.txt").write_text("not a dump")
    findings = gedump.analyze([paths[1], tmp_path, tmp_path / "run"])
    assert (findings.files, findings.exit_status) == (4, 0)


def test_what_is_no_regular_file_is_reported(tmp_path):
    os.mkfifo(tmp_path / file_name("MegaMoe"))
    (tmp_path / "gone").symlink_to("nowhere")
    messages = [problem.message for problem in gedump.analyze(tmp_path).problems]
    assert messages == ["a link to nothing", "not a regular file"]


def test_no_dumps_is_not_an_all_clear(cli, tmp_path):
    for path in tmp_path, tmp_path / "absent":
        result = cli("analyze", path, "--json")
        assert (result.exit_code, result.json["problems"][0]["file"]) == (2, str(path))
