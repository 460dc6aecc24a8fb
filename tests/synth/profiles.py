"""Writes a `TimedJob` as torch_npu's profiler does, or as Flight Recorder dumps."""

import csv
import json
import math
import pickle
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from itertools import chain

_OPS = {"allReduce": "all_reduce", "send": "send", "receive": "recv"}
_CONFIG = {"experimental_config": {"_profiler_level": "Level1", "_export_type": ["text"]}}


def hash_of(group):
    high, low = (
        sum(ord(letter) * base**power for power, letter in enumerate(reversed(group))) % 2**32
        for base in (29, 131)
    )
    return high << 32 | low


def _name(task, year=2025):
    if not task.group:
        return task.name
    return f"hcom_{task.name}__{hash_of(task.group) % 1000:03}_{task.number - 1}" + "_1" * (year > 2023)


def _sums(tasks):
    """For each step its number, and its computing, waiting and free time."""
    steps, before = defaultdict(lambda: [0, 0, 0]), tasks[0].start
    for task in tasks:
        steps[task.step][bool(task.group)] += task.end - task.start
        steps[task.step][2] += max(task.start - before, 0)
        before = task.end
    return [(step, *sums) for step, sums in steps.items()]


def _write_table(path, header, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows(chain([header], rows))


_UNITS = ("aic_mac", "aic_scalar", "aic_mte1", "aic_mte2", "aic_fixpipe", "aiv_vec", "aiv_mte2", "aiv_mte3")
_OF_LEVEL_1 = {
    **dict.fromkeys(("Model ID", "Task ID", "Stream ID", "Block Dim", "Mix Block Dim", "Context ID"), 24),
    **dict.fromkeys(("Input Data Types", "Output Data Types"), "DT_BF16;DT_BF16"),
    **dict.fromkeys(("Input Formats", "Output Formats"), "ND;ND"),
    "OP State": "static",
    "HF32 Eligible": "NO",
    "Output Shapes": '"4096,1024"',
    **dict.fromkeys(("aicore_time(us)", "aic_total_cycles", "aiv_time(us)", "aiv_total_cycles"), 2910056),
    **{f"{unit}_{figure}": 0.186 for unit in _UNITS for figure in ("time(us)", "ratio")},
}


def write_kernel_details(path, tasks, *, level=1, year=2025, device=0):
    def row(task):
        core = "COMMUNICATION" if year > 2025 else "HCCL"
        return {
            "Step Id": task.step,
            **({"Device_id": device} if year > 2025 else {}),
            "Name": _name(task, year),
            "Type": task.name if level else "N/A",
            "Accelerator Core": core if task.group else "AI_CORE",
            "Start Time(us)": f"{task.start:.3f}\t" if year > 2023 else task.start,
            "Duration(us)": f"{task.end - task.start:.3f}",
            "Wait Time(us)": 0,
            **(
                {"Input Shapes": f'"{task.shapes}"' if task.shapes else "N/A", **_OF_LEVEL_1} if level else {}
            ),
        }

    _write_table(path, row(tasks[0]), (row(task).values() for task in tasks))


def _call_entry(start, length):
    times = {f"{name} Time(ms)": 0 for name in ("Transit", "Wait", "Synchronization", "Idle")}
    times |= {"Elapse Time(ms)": length / 1000} | ({"Start Timestamp(us)": start} if start else {})
    link = {"Transit Size(MB)": 8, "Transit Time(ms)": 0.4, "Bandwidth(GB/s)": 20, "Large Packet Ratio": 0}
    links = dict.fromkeys(("RDMA", "HCCS", "PCIE", "SDMA", "SIO"), link | {"Size Distribution": {}})
    return {"Communication Time Info": times, "Communication Bandwidth Info": links}


def _link_entry(task, transport, speed):
    return {
        "Transport Type": transport,
        "Transit Size(MB)": task.elements / 1e6,
        "Transit Time(ms)": task.elements / 1e6 / speed,
        "Bandwidth(GB/s)": speed,
        "Op Name": _name(task),
    }


def _write_sums(output, tasks, *, with_calls):
    header = [
        "Step",
        "Computing",
        "Communication(Not Overlapped)",
        "Overlapped",
        "Communication",
        "Free",
        "Stage",
    ]
    header += ["Bubble", "Communication(Not Overlapped and Exclude Receive)", "Preparing"]
    rows = [
        (step, compute, waiting, 0, waiting, free, compute + waiting + free, 0, waiting, 0)
        for step, compute, waiting, free in _sums(tasks)
    ]
    _write_table(output / "step_trace_time.csv", header, rows)
    calls, links = (defaultdict(lambda: {"p2p": {}, "collective": {}}) for _ in range(2))
    for task in (task for task in tasks if task.group and with_calls):
        step, group = f"step{task.step}", hash_of(task.group)
        section = "collective" if task.peer is None else "p2p"
        calls[step][section][f"{_name(task)}@{group}"] = _call_entry(task.start, task.end - task.start)
        calls[step][section]["Total Op Info"] = _call_entry(None, 9000)
        for which in "top1", "total":
            entry = {"0-0": _link_entry(task, "LOCAL", 500), "0-1": _link_entry(task, "HCCS", 19.5)}
            links[step][section][f"{task.name.lower()}-{which}@{group}"] = entry
    if with_calls:
        (output / "communication.json").write_text(json.dumps(calls))
        (output / "communication_matrix.json").write_text(json.dumps(links))


def write_database(path, rank, tasks, megahertz=1800):
    ids = defaultdict(lambda: len(ids))
    tables = defaultdict(list)
    for at, task in enumerate(tasks):
        times = round(task.start * 4) * 250, round(task.end * 4) * 250
        if task.group:
            tables["COMMUNICATION_OP(opName, startNs, endNs, groupName)"].append(
                (ids[_name(task)], *times, ids[task.group])
            )
        else:
            tables["TASK(startNs, endNs, globalTaskId)"].append((*times, at))
            tables["COMPUTE_TASK_INFO(name, globalTaskId INTEGER PRIMARY KEY, inputShapes)"].append(
                (ids[task.name], at, ids[task.shapes])
            )
        if at == 0 or task.step != tasks[at - 1].step:
            tables["STEP_TIME(id, startNs)"].append((task.step, times[0]))
    tables["STRING_IDS(id INTEGER PRIMARY KEY, value)"] = [(number, text) for text, number in ids.items()]
    tables["RANK_DEVICE_MAP(rankId, deviceId)"] = [(rank, rank % 8)]
    tables["HOST_INFO(hostName)"] = [(f"node{rank // 8}",)]
    tables["AICORE_FREQ(freq)"] = [(megahertz,)]
    _write_tables(path, tables)


def _write_tables(path, tables):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        for table, rows in tables.items():
            database.execute(f"CREATE TABLE {table}")
            places = ", ".join("?" * len(rows[0]))
            database.executemany(f"INSERT INTO {table.partition('(')[0]} VALUES ({places})", rows)


def _write_analysis(path, tasks):
    calls = [
        (
            f"step{task.step}",
            _name(task),
            str(hash_of(task.group)),
            task.start,
            (task.end - task.start) / 1000,
        )
        for task in tasks
        if task.group
    ]
    _write_tables(
        path,
        {
            "StepTraceTime(step TEXT, computing, communication_not_overlapped, free)": _sums(tasks),
            "CommAnalyzerTime(step, hccl_op_name, group_name, start_timestamp, elapse_time)": calls,
        },
    )


def _skewed(tasks, skew):
    return [task._replace(start=task.start + skew, end=task.end + skew) for task in tasks]


FORMS = ("level1", "level0", "2023", "8.3", "database", "sums", "analysis.db")


def write_profiles(job, folder, form="level1", *, metadata=False, without=(), megahertz=None, skew=0):
    """The clock of each host of 8 ranks is `skew` microseconds ahead of the one before."""
    for rank in sorted(set(range(job.size)) - set(without)):
        own = folder / f"node{rank // 8}_{4000 + rank}_20261017094900123_ascend_pt"
        (output := own / "ASCEND_PROFILER_OUTPUT").mkdir(parents=True)
        (own / f"profiler_info_{rank}.json").write_text(
            json.dumps({"config": _CONFIG, "rank_id": str(rank) if rank % 2 else rank})
        )
        tasks, speed = _skewed(job.tasks[rank], rank // 8 * skew), (megahertz or {}).get(rank, 1800)
        if metadata:
            groups = {
                name: {
                    "group_name": role,
                    "group_rank": job.members[name].index(rank),
                    "global_ranks": job.members[name],
                }
                for role, name in job.groups_of[rank].items()
            }
            (own / "profiler_metadata.json").write_text(json.dumps({"parallel_group_info": groups}))
        if form == "database":
            write_database(output / f"ascend_pytorch_profiler_{rank}.db", rank, tasks, speed)
        elif form == "analysis.db":
            _write_analysis(output / form, tasks)
        else:
            _write_sums(output, tasks, with_calls=form != "level0")
        if form in FORMS[:4]:
            year = {"2023": 2023, "8.3": 2026}.get(form, 2025)
            table = output / "kernel_details.csv"
            write_kernel_details(table, tasks, level=int(form != "level0"), year=year, device=rank % 8)
            reading = {"name": "AI Core Freq", "ts": "1", "args": {"MHz": speed}, "ph": "C"}
            (output / "trace_view.json").write_text(json.dumps([reading]))
    return folder


def write_dumps(job, folder, *, skew=0, look=0, kept=2000, without=(), name="gloo_times_rank_{}"):
    """With `look`, the ends are seen only every so many microseconds, as NCCL's watchdog sees them."""
    folder.mkdir(parents=True, exist_ok=True)
    for rank in sorted(set(range(job.size)) - set(without)):
        entries, numbers, phase = [], Counter(), look * (rank * 0.37 % 1)
        for task in _skewed([task for task in job.tasks[rank] if task.group], rank // 8 * skew):
            numbers[task.group] += task.peer is None
            peer = "" if task.peer is None else f" {job.stage_of(rank)}->{task.peer}"
            seen = math.ceil((task.end - phase) / look) * look + phase if look else task.end
            entries.append(
                {
                    "record_id": len(entries),
                    "process_group": (task.group, ""),
                    "collective_seq_id": numbers[task.group],
                    "profiling_name": f"{'nccl' if look else 'gloo'}:{_OPS[task.name]}{peer}",
                    "time_created_ns": round(task.start * 4) * 250,
                    "time_discovered_completed_ns": round(seen * 4) * 250,
                    "input_sizes": [[task.elements]],
                    "state": "completed",
                    "retired": True,
                    "is_p2p": task.peer is not None,
                }
            )
        groups = {group: {"ranks": str(list(job.members[group]))} for group in job.groups_of[rank].values()}
        dump = {"version": "2.10", "pg_config": groups, "entries": entries[-kept:]}
        (folder / name.format(rank)).write_bytes(pickle.dumps(dump, 2))
    return folder
