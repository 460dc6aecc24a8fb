"""Text files as editors, Windows and spreadsheets save them."""

import json

import msgspec
import numpy as np
import pytest

import gedump
from synth.megamoe import Job
from synth.operators import dump_bytes

HASHED, REAL = "3900863736055107344", "Add.long.3.7.1798219181371936"


def each_row(change):
    return lambda text: "\n".join(",".join(change(line.split(","))) for line in text.splitlines())


def windows(text):
    return "\ufeff" + text.replace("\n", "\r\n\r\n")


TABLE_FORMS = {
    "Windows": windows,
    "quoted": each_row(lambda cells: [f'"{cell}"' for cell in cells] + [""]),
    "tabs": lambda text: text.replace(",", "\t"),
    "title": lambda text: f"sep=,\nRun of Tuesday\n\n{text}",
}
STATISTICS_FORMS = TABLE_FORMS | {
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "reversed columns": each_row(reversed),
}


@pytest.mark.parametrize("form", STATISTICS_FORMS)
def test_a_resaved_statistics_file_reads_the_same(data, tmp_path, form):
    (original,) = (data / "operator-dumps").rglob("Mixed.stats*")
    (copy := tmp_path / original.name).write_bytes(STATISTICS_FORMS[form](original.read_text()).encode())
    rows = gedump.open(original).rows
    assert (rows[0].max, rows[2].nan, rows[4].max, rows[7].shape) == (30.2812, 1, None, (2, 2, 16, 16))
    assert msgspec.json.encode(gedump.open(copy).rows) == msgspec.json.encode(rows)


def analyze_with_mapping(folder, text):
    (folder / HASHED).write_bytes(dump_bytes("long", [], [np.float32([np.nan])]))
    (folder / "mapping.csv").write_bytes(text.encode())
    return gedump.analyze(folder)


@pytest.mark.parametrize("form", TABLE_FORMS)
def test_a_resaved_mapping_reads_the_same(tmp_path, form):
    findings = analyze_with_mapping(tmp_path, TABLE_FORMS[form](f"{HASHED},{REAL}\n"))
    assert (findings.verdict.op_type, findings.problems) == ("Add", [])


@pytest.mark.parametrize(
    "line",
    [
        f"3.90086E+18,{REAL}",
        f"3900863736055100000,{REAL}",
        f'"3,900,863,736,055,107,344",{REAL}',
        f"{HASHED}.0,{REAL}",
        f"{HASHED},",
    ],
)
def test_a_mapping_that_lost_a_name_is_a_problem_and_the_file_is_still_read(tmp_path, line):
    findings = analyze_with_mapping(tmp_path, line)
    (problem,) = findings.problems
    assert (problem.file, findings.verdict.op_name) == (str(tmp_path / "mapping.csv"), "long")
    assert "spreadsheet" in problem.message


def test_a_rank_table_reads_the_same_from_windows_or_names_its_encoding(tmp_path):
    Job("a3", faults=[(1, 3, 5)]).write(tmp_path / "host")
    devices = [{"device_id": str(device), "rank_id": str(3 - device)} for device in range(4)]
    text = json.dumps({"server_list": [{"server_id": "host", "device": devices}]}, indent=1)
    (table := tmp_path / "table.json").write_bytes(windows(text).encode())
    ranks = gedump.analyze(tmp_path, rank_table=table).incidents[0].ranks
    assert [rank.device for rank in ranks] == [3, 2, 1, 0]
    table.write_text(text, encoding="utf-16")
    with pytest.raises(gedump.GedumpError, match="save the file as UTF-8"):
        gedump.analyze(tmp_path, rank_table=table)
