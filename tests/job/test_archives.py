"""Archives give the findings of the unpacked tree."""

import gzip
import io
import json
import lzma
import os
import shutil
import tarfile
import tempfile
import zipfile
from functools import partial

import numpy as np
import pytest

import gedump
from gedump.storage import allowance
from gedump.storage.spool import Spool
from synth.megamoe import Job
from synth.operators import step

FORMATS = {"tar": ".tar", "gztar": ".tar.gz", "xztar": ".tar.xz", "bztar": ".tar.bz2", "zip": ".zip"}
NAN = np.float32([1, np.nan])


def write_run(root, count=3):
    folder = step(root)
    noise = np.random.default_rng(0).random((count, 500), np.float32)
    return [folder.op(f"op{at}", NAN if at == 1 else values) for at, values in enumerate(noise)]


def pack(folder, form, *, with_top=True):
    inside = (folder.parent, folder.name) if with_top else (folder, ".")
    path = shutil.make_archive(str(folder), form, *inside)
    shutil.rmtree(folder)
    return path


@pytest.mark.parametrize("with_top", [True, False])
@pytest.mark.parametrize("form", FORMATS)
def test_a_host_in_an_archive_is_part_of_the_hang(cli, tmp_path, form, with_top):
    Job("a3", 8, faults=[(6, 2, 6)]).write(tmp_path, lambda rank: f"node{rank // 4}/{rank % 4}")
    unpacked = gedump.analyze(tmp_path).conclusion
    archive = pack(tmp_path / "node1", form, with_top=with_top)
    for paths in tmp_path, [tmp_path / "node0", archive]:
        found = gedump.analyze(paths).conclusion
        assert (found.headline, found.culprit_ranks, found.culprit_hosts) == (
            unpacked.headline,
            [6],
            ["node1"],
        )
    assert cli("show", found.evidence[0].file).stdout.startswith("MegaMoe execution 3")


@pytest.mark.parametrize("form", FORMATS)
def test_every_command_reads_an_archive(cli, tmp_path, form):
    write_run(tmp_path / "run")
    shutil.copytree(tmp_path / "run", tmp_path / "plain")
    archive = pack(tmp_path / "run", form)
    assert gedump.analyze(archive).conclusion.op_name == "op1"
    assert len(gedump.compare(archive, tmp_path / "plain").tensors) == 3
    np.testing.assert_array_equal(gedump.load(archive)["op1"].outputs[0].numpy(), NAN)
    np.testing.assert_array_equal(np.load(gedump.convert(archive, tmp_path / "out").files[1]), NAN)


def test_a_tree_of_gzipped_files_in_an_archive_in_an_archive(tmp_path):
    for path in write_run(tmp_path / "outer" / "inner"):
        path.with_name(path.name + ".gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    os.rename(pack(tmp_path / "outer" / "inner", "gztar"), tmp_path / "outer" / "inner (1).tgz")
    pack(tmp_path / "outer", "zip")
    findings = gedump.analyze(tmp_path)
    assert (findings.conclusion.op_name, findings.operators, findings.problems) == ("op1", 3, [])
    assert gedump.open(findings.verdict.file).op_name == "op1"


def test_an_archive_beside_its_unpacked_tree_counts_once(tmp_path):
    write_run(tmp_path / "run")
    shutil.make_archive(str(tmp_path / "run"), "gztar", tmp_path, "run")
    assert gedump.analyze(tmp_path).operators == 3


@pytest.mark.parametrize("form", ["tar", "gztar", "xztar", "zip"])
def test_a_cut_archive_yields_what_it_holds_and_a_problem(tmp_path, form):
    write_run(tmp_path / "run", 200)
    archive = pack(tmp_path / "run", form)
    size = os.path.getsize(archive)
    for share in 0.7, 0.3, 0:
        os.truncate(archive, int(size * share))
        findings = gedump.analyze(tmp_path)
        assert archive in [problem.file for problem in findings.problems]
        assert findings.operators == pytest.approx(200 * share, abs=25)
        # The operator before it may be among the lost files.
        assert findings.conclusion.op_name is None


def test_the_ranks_of_a_cut_archive_are_not_missing(tmp_path):
    Job("a5", faults=[(3, 1, 4)]).write(tmp_path / "job")
    archive = pack(tmp_path / "job", "tar")
    os.truncate(archive, os.path.getsize(archive) // 2)
    assert gedump.analyze(archive).conclusion.cause == "undecided"


def test_no_member_writes_outside_and_nothing_is_left(tmp_path, monkeypatch):
    (temporary := tmp_path / "a" / "temporary").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    dump = write_run(tmp_path / "run")[1]
    with tarfile.open(tmp_path / "evil.tgz", "w:gz") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        for folder in "../..", str(tmp_path), "link":
            member = tarfile.TarInfo(f"{folder}/{dump.name}")
            member.size = dump.stat().st_size
            archive.addfile(member, io.BytesIO(dump.read_bytes()))
    before = set(tmp_path.rglob("*"))
    assert gedump.analyze(tmp_path / "evil.tgz").exit_status == 1
    assert set(tmp_path.rglob("*")) == before
    gedump.convert(tmp_path / "evil.tgz", out := tmp_path / "a" / "out")
    assert all(path.is_relative_to(out) for path in set(tmp_path.rglob("*")) - before)


@pytest.mark.parametrize("name", ["bomb.tar.gz", "bomb.zip"])
def test_expansion_past_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(allowance, "FREE_BYTES", 0)
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(8 << 20))
    (tmp_path / "bomb.tar.gz").write_bytes(gzip.compress(bytes(8 << 20)))
    (problem,) = gedump.analyze(tmp_path / name).problems
    assert "expands past the limit" in problem.message


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(members, links=()):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            (entry := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(entry, io.BytesIO(content))
        for name in links:
            (entry := tarfile.TarInfo(name)).type = tarfile.LNKTYPE
            entry.linkname = next(iter(members))
            archive.addfile(entry)
    return data.getvalue()


def nested(wrap, ending):
    """Four levels of 12 hold 20,736 files."""
    data = wrap({f"{at}.log": b"x" for at in range(12)})
    for _ in range(3):
        data = wrap({f"{at}.{ending}": data for at in range(12)})
    return data


def overlapping_tensors():
    entry = {"dtype": "U8", "shape": [1 << 18], "data_offsets": [0, 1 << 18]}
    header = json.dumps({f"t{at}": entry for at in range(500)}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(1 << 18)


def overlapping_members():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("a.log", b"x" * (1 << 18))
        archive.filelist *= 500
    return data.getvalue()


BOMBS = {
    "nested.zip": lambda: zipped({"in.zip": nested(partial(zipped, method=zipfile.ZIP_STORED), "zip")}),
    "nested.tar.xz": lambda: lzma.compress(nested(tarred, "tar"), preset=0),
    "directory.zip": lambda: zipped({"in.zip": zipped({"a": b""}) + b"PK\1\2" * 50_000}),
    "links.tar": lambda: tarred({"a.log": b"x" * (1 << 18)}, [f"{at}.log" for at in range(500)]),
    "overlap.zip": overlapping_members,
    "overlap.safetensors": overlapping_tensors,
    "tensors.zip": lambda: zipped({"model.safetensors": overlapping_tensors()}),
}


@pytest.mark.parametrize("name", BOMBS)
def test_every_kind_of_expansion_counts_and_is_reported_once(tmp_path, monkeypatch, name):
    monkeypatch.setattr(allowance, "FREE_BYTES", 64 << 20)
    monkeypatch.setattr(allowance, "FREE_MEMBERS", 100)
    monkeypatch.setattr(allowance, "BYTES_PER_MEMBER", 100)
    (tmp_path / name).write_bytes(BOMBS[name]())
    findings = gedump.analyze(tmp_path / name)
    refusals = [problem for problem in findings.problems if "expands past the limit" in problem.message]
    assert (findings.exit_status, len(refusals), findings.processes + findings.operators) == (2, 1, 0)


def test_nested_zip_files_are_refused_before_anything_is_unpacked(tmp_path, monkeypatch):
    data = zipped({"a.log": bytes(8 << 20)})
    for _ in range(3):
        data = zipped({f"{at}.zip": data for at in range(12)})
    (tmp_path / "a.zip").write_bytes(data)
    monkeypatch.setattr(Spool, "append", lambda *_: pytest.fail("it was unpacked"))
    (problem,) = gedump.analyze(tmp_path).problems
    assert problem.message.startswith("it expands past the limit of 4 GiB")


def test_a_refused_archive_does_not_cost_the_next_one(tmp_path, monkeypatch):
    monkeypatch.setattr(allowance, "FREE_MEMBERS", 0)
    (tmp_path / "a.zip").write_bytes(BOMBS["directory.zip"]())
    write_run(tmp_path / "host" / "run")
    pack(tmp_path / "host" / "run", "tar")
    pack(tmp_path / "host", "gztar")
    findings = gedump.analyze(tmp_path)
    assert (findings.verdict.op_name, len(findings.problems)) == ("op1", 1)


def test_a_log_on_standard_input_is_no_expansion(cli, monkeypatch):
    monkeypatch.setattr(allowance, "FREE_BYTES", 0)
    assert cli("analyze", "-", stdin="[rank3]: KeyError: 'labels'\n").exit_code == 1


def test_an_archive_that_cannot_be_opened_prevents_an_all_clear(tmp_path):
    step(tmp_path).op("clean", np.float32([1]))
    (tmp_path / "node1.7z").write_bytes(b"7z")
    assert "unpack it" in gedump.analyze(tmp_path).problems[0].message


def test_an_archive_of_zeros_is_a_problem_and_a_compressed_data_set_is_none(tmp_path):
    step(tmp_path).op("clean", np.float32([1]))
    (tmp_path / "shard.jsonl.zst").write_bytes(b"data")
    assert gedump.analyze(tmp_path).exit_status == 0
    (tmp_path / "node1.tar.gz").write_bytes(bytes(5000))
    assert "ends in zeros" in gedump.analyze(tmp_path).problems[0].message
