import json
import random
import re
from datetime import timedelta

import pytest

import gedump
from gedump.formats.logs.signatures import causes, signatures
from gedump.report.wording import advice_for
from synth.exceptions import cast_arguments, write_fault
from synth.logs import CORE_FAULT, KERNEL, OUT_OF_MEMORY, START, LoggedJob, traceback
from synth.megamoe import Job
from synth.operators import step
from synth.values import NAN, values

KEY_ERROR = traceback("KeyError: 'labels'")
STAMP = "[ERROR] 2026-04-08-01:00:09 (PID:77, Device:1, RankID:9) {}\n"
PROGRESS = "step 7 | loss: 2.31\n"


def blame(path):
    conclusion = gedump.analyze(path).conclusion
    return conclusion and (conclusion.cause, conclusion.culprit_ranks)


@pytest.mark.parametrize("signature", signatures(), ids=lambda signature: signature.name)
def test_each_signature_matches_its_example(console, tmp_path, signature):
    assert not signature.cause or (advice_for("logs", signature.cause) and signature.cause in causes())
    if signature.role == "harmless":
        assert (
            console(f"[ERROR] APP(1,python):2026-01-02-03:04:05.006.007 {signature.example}").exit_status == 0
        )
    elif signature.role in ("progress", "finish", "serving"):
        assert console(KEY_ERROR + f"{signature.example}\n" * 10).exit_status == 0
    elif signature.role in ("step", "counter"):
        assert console(PROGRESS + signature.example).conclusion.cause == "unfinished"
    elif signature.role == "series":
        curves = console(signature.example).extras.curves
        assert signature.name in [curve.series.quantity for curve in curves]
    elif signature.role == "version":
        assert re.match(r"versions: \S+ \d", console(f"{PROGRESS}{signature.example}").notes[-1])
    elif signature.role == "start":
        assert len(console(f"{KEY_ERROR}{signature.example}\n{KEY_ERROR}").failures) == 2
    elif signature.role == "sign":
        assert console(signature.example).exit_status == 0
    else:
        console(signature.example)
        assert signature.name in [event.signature for event in gedump.describe(tmp_path / "job.log").events]


@pytest.mark.parametrize("seed", range(24))
def test_the_planted_rank_is_named_whatever_its_fault_and_the_clocks(tmp_path, seed):
    draw = random.Random(seed)
    skews = [draw.choice([0, 0.01, -8, 8]) for _ in range(8)]
    job = LoggedJob(tmp_path, draw.choice([2, 4, 8]), draw.choice([2, 3, 8]), skews=skews)
    culprit, cause = draw.randrange(job.size), ["aicore_error", "out_of_memory", "hccl_timeout"][seed % 3]
    job.hold_up(culprit)
    if cause != "hccl_timeout":
        job.write(culprit, 600, CORE_FAULT if cause == "aicore_error" else [OUT_OF_MEMORY.format(58, 59)])
    assert blame(tmp_path) == (cause, [culprit])
    for rank in draw.sample(range(job.size), job.size // 2):
        job.remove(rank)
        assert (blame(tmp_path) or (None, []))[1] in ([], [culprit])


def test_a_kernel_fault_is_told_with_its_kernel_error_place_and_line(cli, tmp_path):
    job = LoggedJob(tmp_path)
    job.hold_up(9)
    path = job.write(9, 600, CORE_FAULT)
    job.remove(15)
    text = cli("analyze", tmp_path).stdout
    assert text.startswith("Rank 9 hit an AI Core error in GatherV3, and 14 ranks then timed out\n")
    for part in (
        "rank 9 (node1, device 1), stream 11, task 2",
        f"{KERNEL}, core 18, pc offset 0x5a8",
        "MTE_",
        "31 minutes later",
        "logs of rank 15",
    ):
        assert part in text
    first = gedump.analyze(tmp_path).conclusion.evidence[0]
    assert (first.file, first.line) == (str(path), 1)


def test_an_absent_rank_is_named_only_if_the_others_wait_for_it_and_its_log_is_not_unreadable(tmp_path):
    job = LoggedJob(tmp_path)
    job.remove(6)
    assert blame(tmp_path) is None
    job.hold_up(6)
    assert blame(tmp_path) == ("hccl_timeout", [6])
    (tmp_path / "rest.tar.gz").write_bytes(b"")
    assert blame(tmp_path) == ("hccl_timeout", [])


def test_ranks_that_all_fail_alike_blame_the_program(tmp_path):
    job = LoggedJob(tmp_path)
    for rank in range(job.size):
        job.write(rank, 600 + rank, CORE_FAULT)
    assert blame(tmp_path) == ("aicore_error", [])


@pytest.mark.parametrize(
    ("odd", "expected"),
    [
        ({"collective": "AllGather"}, ("hccl_mismatch", [2])),
        ({"index": 6}, ("hccl_timeout", [2])),
        ({}, ("hccl_timeout", [])),
    ],
)
def test_where_all_wait_the_odd_call_decides(tmp_path, odd, expected):
    job = LoggedJob(tmp_path, 4, 2)
    for rank in range(8):
        job.time_out(rank, "world", **(odd if rank == 2 else {}))
    assert blame(tmp_path) == expected


def test_a_timeout_in_a_group_of_unknown_size_blames_no_rank(console):
    conclusion = console("Task run failed, groupRank information is group:[g], rankId[3].\n").conclusion
    assert (conclusion.cause, conclusion.culprit_ranks) == ("hccl_timeout", [])


def test_a_copy_error_is_a_consequence_if_a_peer_died(tmp_path):
    job = LoggedJob(tmp_path)
    job.write(3, 500, ["there is a sdma error, sdma channel is 1"])
    assert blame(tmp_path) == ("copy_error", [3])
    job.write(
        3, 499, ["crimer rank [192.0.2.2/4] status[LOST] by informer rank [192.0.2.1/3]"], "INFO] HCCL", "run"
    )
    assert blame(tmp_path) == ("process_exit", [12])


def test_of_several_attempts_in_one_folder_the_last_failure_leads(tmp_path):
    for attempt, culprit in enumerate([3, 12]):
        LoggedJob(tmp_path, start=START + timedelta(hours=attempt), first_pid=1000 + 50 * attempt).hold_up(
            culprit
        )
    assert [item.conclusion.culprit_ranks for item in gedump.analyze(tmp_path).failures] == [[12], [3]]


def test_a_container_that_reuses_its_pids_has_two_attempts(tmp_path):
    for attempt, culprit in enumerate([3, 12]):
        LoggedJob(tmp_path, start=START + timedelta(hours=attempt)).hold_up(culprit)
    assert blame(tmp_path) == ("hccl_timeout", [12])


def test_a_failed_allocation_counts_only_if_the_process_did_not_go_on(tmp_path):
    job = LoggedJob(tmp_path)
    job.write(3, 100, ["halMemAlloc failed:size=2147483648(bytes), drvRetCode=6"])
    assert blame(tmp_path) == ("out_of_memory", [3])
    job.write(3, 900, ["Mem stats"], "INFO] RUNTIME", "run")
    assert blame(tmp_path) is None


def test_an_unknown_error_is_shown_and_is_no_all_clear(console):
    findings = console("[ERROR] GE(5,python):2026-01-02-03:04:05.006.007 [a.cc:1]the flux is wrong")
    assert (findings.exit_status, findings.conclusion.cause) == (2, "undecided")
    assert findings.conclusion.evidence[0].text.endswith("the flux is wrong")


@pytest.mark.parametrize("code", ["ERR99999 UNKNOWN application exception", "ERR00001 PTA invalid parameter"])
def test_a_plain_exception_is_a_host_error_whatever_torch_npu_stamps_on_it(console, code):
    (failure,) = console(KEY_ERROR + STAMP.format(code)).failures
    assert (failure.conclusion.cause, failure.conclusion.culprit_ranks) == ("host_error", [9])
    assert failure.details["Code"] == ["/job/train.py:42 in step", "loss = model(batch)"]


BLOCK = f"""RuntimeError: The Inner error is reported. the current working operator name is aclnnBystander.
EL0004: [PID: 77] 2026-04-08-01:00:01.000.000 Failed to allocate memory.
        Possible Cause: 1. UCE ERROR on the device.
        2. The network port is down.
        TraceBack (most recent call last):
        {CORE_FAULT[1].format(device=1)}[FUNC:GetError][FILE:stream.cc][LINE:1]
"""
FORMS = {
    "plain": lambda text: text,
    "CRLF and a BOM": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "colours": lambda text: text.replace("\n", "\x1b[0m\n\x1b[1;36m"),
    "a progress bar": lambda text: "  1%|  | 1/100\r" + text,
    "a string of JSON": lambda text: json.dumps({"log": text, "stream": "stderr"}),
    "lines of JSON": lambda text: "".join(json.dumps({"log": line}) + "\n" for line in text.splitlines(True)),
    "stacked prefixes": lambda text: "".join(
        f"2026-04-08T01:00:09.1Z (Worker_TP1 pid=77) ERROR 04-08 01:00:09 [x.py:3] {line}"
        for line in text.splitlines(True)
    ),
    "interleaved": lambda text: (
        "[rank2]: saving" + "".join(f"[rank9]: {line}[rank2]: fine\n" for line in text.splitlines(True))
    ),
    "not UTF-8": lambda text: "开始\n".encode("gbk") + text.encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_console_output_reads_the_same_in_every_form(console, form):
    found = console(
        FORMS[form](traceback(BLOCK) + STAMP.format("ERR00100 PTA call acl api failed"))
    ).conclusion
    assert (found.cause, found.op_name, found.culprit_ranks) == ("aicore_error", "GatherV3", [9])


@pytest.mark.parametrize(
    ("allocated", "reserved", "why"),
    [(58, 59, "too small"), (40, 59, "fragmented"), (20, 21, "held by something else")],
)
def test_memory_is_too_small_fragmented_or_held(console, allocated, reserved, why):
    (failure,) = console(traceback(OUT_OF_MEMORY.format(allocated, reserved))).failures
    assert failure.details["Memory"][0].startswith(why)


def test_the_rank_that_was_killed_is_blamed_and_not_the_launchers_root_cause(console):
    text = traceback("RuntimeError: Connection closed by peer [192.0.2.1]:1", "[rank0]: ")
    for rank, status in (3, -9), (2, -15), (0, 1):
        text += f"  rank      : {rank} (local_rank: {rank})\n  exitcode  : {status} (pid: 7{rank})\n"
    found = console(text).conclusion
    assert (found.cause, found.culprit_ranks) == ("process_exit", [3])


def test_errors_after_a_requested_stop_are_no_failure_but_those_before_it_are(console):
    stop = "INFO 04-08 01:00:09 [core.py:1] Shutdown initiated\n"
    assert [console(text).exit_status for text in (PROGRESS + stop + KEY_ERROR, KEY_ERROR + stop)] == [0, 1]


def test_source_code_and_prose_are_no_failure(console, tmp_path):
    code = '# EZ9999: Inner Error!\nif "error code is 507015" in text:\n    log("EI0002: timeout of %d")\n'
    assert (
        console(code).exit_status == console("Error 507015 may mean that the kernel failed.").exit_status == 2
    )
    assert console(PROGRESS + code).exit_status == 0
    (tmp_path / "notes.md").write_text(KEY_ERROR)
    assert gedump.analyze(tmp_path).exit_status == 0


def test_a_paste_on_standard_input(cli):
    result = cli("analyze", "-", stdin=traceback("KeyError: 1", "[rank4]: "))
    assert (result.exit_code, result.stdout.splitlines()[0]) == (1, "Rank 4 raised KeyError: 1")


def test_repeats_are_counted_and_distinct_errors_are_bounded(console, tmp_path):
    head = "[ERROR] GE(5,python):2026-01-02-03:04:05.006.007 "
    console("".join(f"{head}task {number} failed\n" for number in range(5000)))
    assert [event.count for event in gedump.describe(tmp_path / "job.log").events] == [5000]
    words = ("".join(random.Random(number).choices("ghijklmnop", k=12)) for number in range(5000))
    findings = console("".join(f"{head}{word}\n" for word in words) + head + CORE_FAULT[0] + "x" * 10**6)
    assert findings.conclusion.cause == "aicore_error"
    assert len(gedump.describe(tmp_path / "job.log").events) == 500


def test_a_log_and_the_dump_of_its_task_are_one_story(cli, tmp_path):
    LoggedJob(tmp_path).write(9, 600, CORE_FAULT)
    time = int((START + timedelta(hours=-8)).timestamp() * 10**6)
    dump = write_fault(tmp_path / "node1" / "work", cast_arguments(), time, device=1)
    findings, text = gedump.analyze(tmp_path), cli("analyze", tmp_path).stdout
    assert (findings.exceptions[0].failure, findings.exceptions[0].rank) == (0, 9)
    assert (f"Dump     {dump}" in text, "raised an exception" in text) == (True, False)


def test_ranks_from_the_logs_replace_assumed_ones(tmp_path):
    job = LoggedJob(tmp_path, 4, 2, per_host=4, start=START.replace(month=10, day=17))
    for rank in range(8):
        job.write(rank, 900, ["aicore task timeout dfx, kernel_name=MegaMoe_0123456789abcdef0123"])
    Job("a3", 8, faults=[(6, 2, 6)]).write(
        tmp_path, lambda rank: f"node{rank // 4}/extra-info/data-dump/{rank % 4}"
    )
    (tmp_path / "node0").rename(tmp_path / "zebra")
    findings = gedump.analyze(tmp_path)
    assert (blame(tmp_path), findings.incidents[0].rank_source) == (("stuck_rank", [6]), "logs")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("507011", "only says that a call failed"),
        ("ei0002:", "hccl_timeout"),
        ("0x800000", "AI Core error 23"),
        ("ERR02200", "torch_npu"),
    ],
)
def test_a_code_is_explained(cli, code, expected):
    assert expected in cli("explain", code).stdout
    assert cli("explain", "X" + code).exit_code == 2


CUT_TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 3, in main\n    step()\n'


@pytest.mark.parametrize("prefix", ["", "(Worker pid=7) ERROR 05-18 08:55:27 [executor.py:9] "])
def test_a_traceback_without_its_exception_is_no_all_clear(console, prefix):
    text = "".join(prefix + line for line in CUT_TRACEBACK.splitlines(keepends=True))
    found = console(PROGRESS + text)
    assert (found.exit_status, found.conclusion.evidence[0].line) == (2, 2)
    assert console(text + PROGRESS).exit_status == 0


def test_an_unknown_failure_shows_what_its_codes_mean(console):
    (failure,) = console("EH9999: Inner Error!\n  build op model failed, result = 500001\n").failures
    assert "missing Python module" in failure.details["Error"][1]


def test_a_signatures_own_advice_comes_first(console):
    found = console("ValueError: No available memory for the cache blocks.\n")
    assert "gpu_memory_utilization" in found.conclusion.advice[0]


def test_a_long_message_keeps_its_end(console):
    found = console(f"ValueError: {'in a wrapper, ' * 20}the file is empty\n")
    assert found.conclusion.evidence[0].text.endswith("the file is empty")


def test_two_faults_of_unknown_order_are_both_shown(tmp_path):
    (tmp_path / "a.log").write_text("[rank0]: RuntimeError: NPU out of memory. Tried to allocate 2.00 GiB\n")
    (tmp_path / "b.log").write_text("[rank1]: ImportError: libhccl.so: cannot open shared object file\n")
    conclusion = gedump.analyze(tmp_path).conclusion
    assert (conclusion.certainty, len(conclusion.evidence)) == ("inferred", 2)


def test_a_code_is_found_in_a_pasted_sentence():
    assert gedump.explain("NPU function error: error code is 507035") == gedump.explain(507035)


def test_a_rank_that_timed_out_in_gloo_is_no_culprit(console):
    message = "RuntimeError: [unbound_buffer.cc:78] Timed out waiting 8000ms for recv operation to complete"
    conclusion = console(f"[rank0]: {message}\n").conclusion
    assert (conclusion.cause, conclusion.culprit_ranks) == ("hccl_timeout", [])


FORMS_OF_A_LINE = {
    "upper case": str.upper,
    "lower case": str.lower,
    "huge numbers": lambda text: re.sub(r"\d+", "9" * 5000, text),
    "numbers past 64 bits": lambda text: re.sub(r"\d+", "9" * 25, text),
    "digits of another script": lambda text: re.sub(r"\d", "\u0663", text),
}


@pytest.mark.parametrize("form", FORMS_OF_A_LINE)
def test_a_line_that_matches_a_signature_in_any_form_is_no_internal_error(cli, tmp_path, form):
    for signature in signatures():
        job = LoggedJob(tmp_path / signature.name, 2, 1)
        job.time_out(0, "tp")
        job.write(1, 2436, FORMS_OF_A_LINE[form](signature.example).splitlines())
        assert cli("analyze", job.root).exit_code in (1, 2)


@pytest.mark.parametrize(
    ("exception", "lead"),
    [
        ("ValueError: the loss is NaN", "nan"),
        ("RuntimeError: probability tensor contains either `inf`, `nan` or element < 0", "nan"),
        ("AssertionError: found NaN/Inf in gradients.", "nan"),
        ("FileNotFoundError: /data/nan/train.bin", "host_error"),
        ("ValueError: cannot read /data/nan/train.bin", "host_error"),
        ("ValueError: no column 'nan'", "host_error"),
        ("KeyError: nan", "host_error"),
        ("ValueError: nan_policy must be set", "host_error"),
    ],
)
def test_only_a_complaint_of_bad_values_gives_way_to_a_nan_dump(tmp_path, exception, lead):
    step(tmp_path / "nan").op("sqrt", values(NAN))
    (tmp_path / "nan" / "nan.log").write_text(traceback(exception, "[rank0]: "))
    assert blame(tmp_path)[0] == lead


def test_a_parameter_that_differs_between_ranks_is_named(console):
    (failure,) = console(
        "[rank1]: RuntimeError: CMD information count check fail. local[1024], remote[2048]\n"
    ).failures
    assert "count is 1024 here and 2048 on the peer" in failure.details["Error"]
