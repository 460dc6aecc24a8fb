"""The HTML reports, in a real browser."""

import os
import random
import shutil

import numpy as np
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

import gedump
from synth.logs import LoggedJob
from synth.megamoe import Job
from synth.operators import step
from synth.windows import write_stuck_job

HOSTILE = "</script></title><img src=x onerror=alert(1)>{{7*7}}\x1b[2J\u202e"
AS_TEXT = "</script></title><img src=x onerror=alert(1)>{{7*7}}\\x1b[2J\\u202e"
FIVE_MB = 5_000_000


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page's text offline. Any request, script error or dialog fails the test."""
    page = browser.new_page(offline=True)
    trouble = []
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
    for event in ("pageerror", "console", "dialog"):
        page.on(event, trouble.append)

    def open_page(text):
        (tmp_path / "page.html").write_text(text, "utf-8")
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield open_page
    page.close()
    assert trouble == []


@pytest.fixture
def report(cli, visit, tmp_path):
    def run(*arguments):
        cli(*arguments, "--html", tmp_path / "report.html")
        return visit((tmp_path / "report.html").read_text("utf-8"))

    return run


def column(page, index):
    return page.locator(f"#tensors tbody td:nth-child({index})").all_inner_texts()


def test_a_hang_shows_the_verdict_the_map_and_the_waits(report, data):
    page = report("analyze", data / "mc2-incidents" / "stuck-core")
    expect(page.locator("body > :first-child")).to_contain_text("rank 5 (device 5), core 18")
    expect(page.locator(".map tbody tr")).to_have_count(8)
    expect(page.locator(".map tr.culprit th")).to_have_text("culprit ▶ 5")
    assert page.locator(".map td.stuck").evaluate_all("cells => cells.map(cell => cell.cellIndex - 1)") == [
        18
    ]
    # The cell spells out its stage, and the legend names it.
    expect(page.locator(".legend")).to_contain_text(f"{page.inner_text('.map td.stuck')} MOE_GMM1_ACTIVATION")
    expect(page.locator(".waits")).to_contain_text(
        "ranks 0-4, 6-7 in CROSS_RANK_SYNC_OUTPUT waiting for →rank 5"
    )


def test_every_sample_has_a_map(report, data):
    folder = data / "mc2-incidents"
    expect(report("analyze", folder).locator(".map")).to_have_count(len(gedump.analyze(folder).incidents))


def test_a_rank_without_a_file_keeps_its_row(report, tmp_path):
    Job("a5", faults=[(1, 3, 4)]).write(tmp_path / "job", without=[2])
    expect(report("analyze", tmp_path / "job").locator(".map tbody tr").nth(2)).to_contain_text(
        "no readable file"
    )


def test_a_large_job_folds_equal_ranks_and_stays_small_when_none_are(visit, tmp_path):
    write_stuck_job(tmp_path / "job", 384, culprit=200, cores=72)
    findings = gedump.analyze(tmp_path / "job")
    labels = visit(gedump.html_page(findings)).locator(".map tbody th")
    expect(labels).to_have_text(["0-199", "culprit ▶ 200", "201-383"])

    (incident,) = findings.incidents
    draw = random.Random(0)
    for rank in incident.ranks:
        rank.core_stages = draw.choices(range(len(incident.stage_names)), k=72)
    findings.incidents *= 20
    text = gedump.html_page(findings)
    assert len(text.encode()) < FIVE_MB
    expect(visit(text).locator(".map").first.locator("tbody tr")).to_have_count(384)


def test_numerics_mark_the_origin_where_it_is_in_the_order(report, tmp_path):
    run = step(tmp_path / "run")
    for index in range(10):
        run.op(
            HOSTILE if index == 7 else f"op{index}", np.float32([10.0**index, np.nan if index >= 7 else 1])
        )
    page = report("analyze", tmp_path / "run")
    expect(page.locator("h1")).to_contain_text(AS_TEXT)
    expect(page.locator("figcaption li")).to_contain_text([AS_TEXT])
    expect(page.locator("img")).to_have_count(0)
    bars = page.locator(".bars path").evaluate_all(
        "bars => bars.map(bar => bar.getBBox()).map(b => [b.x, b.height])"
    )
    places, heights = zip(*bars, strict=True)
    assert list(heights) == sorted(set(heights))
    assert float(page.get_attribute(".mark circle", "cx")) == places[7]


def test_no_dumps_is_no_all_clear_on_the_page(report, tmp_path):
    (tmp_path / "empty").mkdir()
    expect(report("analyze", tmp_path / "empty").locator("header")).to_contain_text("The files cannot tell")


@pytest.fixture
def runs(tmp_path):
    mine, golden = step(tmp_path / "mine"), step(tmp_path / "golden")
    for name, scale in (("near", 1.01), (HOSTILE, 3), ("far", 12), ("same", 1)):
        mine.op(name, np.float32([1, 2, 3]) * np.float32(scale))
        golden.op(name, np.float32([1, 2, 3]))
    return tmp_path / "mine", tmp_path / "golden"


def test_the_table_of_a_comparison_sorts_and_filters(report, runs):
    page = report("compare", *runs, "--max-distance", 0.1)
    page.wait_for_selector("#tensors[data-ready]")
    expect(page.locator("h1")).to_contain_text(f"First difference in {AS_TEXT}")
    assert column(page, 2) == ["near", AS_TEXT, "far", "same"]
    page.get_by_role("button", name="Distance").click()
    assert column(page, 8) == ["0", "0.01", "2", "11"]
    page.get_by_role("button", name="Distance").click()
    page.check("#diverging")
    assert column(page, 2) == ["far", AS_TEXT]
    page.fill("#filter", "FAR")
    assert column(page, 2) == ["far"]
    expect(page.locator("img")).to_have_count(0)


def test_fifty_thousand_compared_operators_are_all_in_a_small_page(visit, runs):
    comparison, draw = gedump.compare(*runs), random.Random(0)
    comparison.tensors = [
        replace(
            comparison.tensors[0],
            op_name=f"/model/layers.{at // 50}/self_attn/MatMul_{at}",
            position=at,
            role=role,
            cosine_similarity=1 - draw.random() / 100,
            relative_euclidean_distance=draw.random() / 10,
            max_absolute_error=draw.random(),
        )
        for at in range(50_000)
        for role in ("input", "output")
    ]
    text = gedump.html_page(comparison)
    assert len(text.encode()) < FIVE_MB
    page = visit(text)
    expect(page.locator("#count")).to_have_text("200 of 100000 rows")
    page.fill("#filter", "MatMul_49999")
    assert column(page, 4) == ["input 0", "output 0"]


def test_rows_that_cannot_fit_are_left_out_openly(runs):
    comparison, draw = gedump.compare(*runs), random.Random(0)
    comparison.tensors += [
        replace(comparison.tensors[0], op_name=draw.randbytes(150).hex()) for _ in range(30_000)
    ]
    text = gedump.html_page(comparison)
    assert len(text.encode()) < FIVE_MB
    assert "of 30,004 tensors" in text


def test_fifty_thousand_analysed_operators_make_a_small_page(visit, runs):
    findings = gedump.analyze(runs[0])
    (only_step,) = findings.extras.steps
    only_step._order *= 50_000 // len(only_step)
    text = gedump.html_page(findings)
    assert len(text.encode()) < FIVE_MB
    expect(visit(text).locator("svg")).to_contain_text("50,000 operators")


def test_logs_get_a_timeline_and_a_wait_chain_and_stay_text(report, tmp_path):
    job = LoggedJob(tmp_path / "job")
    job.hold_up(9)
    job.write(9, 600, [f"KeyError UCE ERROR {HOSTILE}"])
    page = report("analyze", tmp_path / "job")
    expect(page.locator(".timeline .culprit")).to_contain_text("first fault: hardware")
    expect(page.locator(".waits")).to_contain_text("ranks 8, 10-11")
    expect(page.locator("#verdict")).to_contain_text("<img src=x onerror=alert(1)>")
